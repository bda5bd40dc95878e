// What the grouped GEMM's host and device code must agree on. Plain C++: both compile it.
#pragma once

#include "sm90/sizes.hpp"

namespace grouped_kernel {

constexpr int kMostExperts = 1024;
/// The most values that a tile's height can take.
constexpr int kMostHeights = 8;
/// A gated product holds gate and up rows in alternating runs of this many, which brings each pair
/// to one thread.
constexpr int kGateRun = 8;

/// One unit of work, as the producer tells it to the consumers. No rows mean that all is done.
struct alignas(16) Tile {
  int first_row;
  int rows;
  int first_column;
  int expert;
};

/// The compile-time shape of one kernel. The weights are always on wgmma's 64-row side, so that a
/// tile can be as short as its expert's rows allow.
struct Layout {
  int block_m;
  int block_n;
  int block_k;
  int stages;
  int row_step;
  int cluster_n;

  constexpr int heights() const { return block_m / row_step; }
  constexpr int slabs() const { return block_n / sm90::kSlabRows; }
  constexpr int consumers() const { return slabs() == 4 ? 2 : slabs(); }
  constexpr int slabs_per_consumer() const { return slabs() / consumers(); }
  constexpr int accumulator_registers() const { return slabs_per_consumer() * block_m / 2; }
  /// Registers move only between whole warpgroups; otherwise one warp is enough to produce.
  constexpr bool moves_registers() const { return consumers() > 1 && accumulator_registers() > 64; }
  constexpr int threads() const { return consumers() * 128 + (moves_registers() ? 128 : 32); }

  /// Rows of the output that are staged at once, in one of a consumer's two buffers.
  constexpr int chunk_rows() const { return block_m % 32 == 0 ? 32 : 16; }
  constexpr int chunk_bytes() const { return chunk_rows() * sm90::kStagedRowBytes; }

  constexpr int box_bytes() const { return (block_m + block_n) * sm90::kBoxRowBytes; }
  constexpr int stage_bytes() const { return box_bytes() * (block_k / sm90::kBoxK); }
  constexpr int staging_offset() const { return stages * stage_bytes(); }
  constexpr int tiles_offset() const { return staging_offset() + consumers() * 2 * chunk_bytes(); }
  constexpr int ends_offset() const { return tiles_offset() + stages * int{sizeof(Tile)}; }
  constexpr int barrier_offset() const { return ends_offset() + kMostExperts * 4; }
  constexpr int shared_bytes() const { return barrier_offset() + 2 * stages * 8; }
};

/// The run-time arguments of one launch.
struct Problem {
  void* c;
  const int* ends;
  long long ldc;
  int experts;
  int rows;
  /// Of the output: half the weights' rows if the product is gated.
  int n;
  int k;
  /// Across n, counted in what a whole cluster covers.
  int units_n;
};

}  // namespace grouped_kernel
