// What the GEMM's host and device code must agree on. Plain C++: both compile it.
#pragma once

#include "sm90/scales.hpp"

namespace gemm_kernel {

using sm90::kBoxRowBytes;
using sm90::kSlabRows;

/// Accumulator columns that go out in one TMA store.
constexpr int kChunkColumns = 64;
/// One warp's 16 x 8 floats, the unit in which split-K blocks exchange sums.
constexpr int kPieceBytes = 512;

/// The compile-time shape of one kernel. "Rows" and "columns" are those of the accumulator: M and
/// N as a rule, N and M when the operands are swapped.
struct Layout {
  int block_m;
  int block_n;
  int block_k;
  int stages;
  int swap;
  int split_k;
  int cluster_m;
  int cluster_n;
  int ping_pong;
  /// Staging buffers per consumer for TMA stores.
  int store_buffers;
  bool fp8;

  constexpr int rows() const { return swap != 0 ? block_n : block_m; }
  constexpr int columns() const { return swap != 0 ? block_m : block_n; }
  constexpr int slabs() const { return (rows() + kSlabRows - 1) / kSlabRows; }
  /// The consumer warpgroups that share one tile, and all of them.
  constexpr int team() const { return ping_pong != 0 ? 1 : slabs() == 4 ? 2 : slabs(); }
  constexpr int consumers() const { return ping_pong != 0 ? 2 : team(); }
  constexpr int slabs_per_consumer() const { return slabs() / team(); }
  /// Elements of K in a box, and boxes in a stage.
  constexpr int box_k() const { return fp8 ? sm90::kScaleBlock : sm90::kBoxK; }
  constexpr int boxes() const { return block_k / box_k(); }
  constexpr int partials() const {
    if (!fp8) return 0;
    return sm90::partial_products(slabs_per_consumer(), boxes(), columns(), swap != 0, consumers());
  }
  constexpr int accumulator_registers() const {
    return sm90::scaled_registers(slabs_per_consumer(), partials(), columns(), fp8 && swap != 0);
  }
  constexpr bool moves_registers() const { return consumers() > 1 && accumulator_registers() > 80; }
  /// Whether it can quantise wide rows, which takes more registers than a producer keeps.
  constexpr bool quantizes() const { return fp8 && !moves_registers(); }
  constexpr int threads() const { return (consumers() + 1) * 128; }
  constexpr int multicast_blocks() const { return cluster_m * cluster_n; }
  constexpr int cluster_blocks() const { return multicast_blocks() * split_k; }

  /// Small tiles and split-K sums go straight from registers to global memory.
  constexpr bool staged_store() const {
    return split_k == 1 && rows() >= kSlabRows && columns() > 16;
  }
  constexpr int chunks_per_slab() const { return (columns() + kChunkColumns - 1) / kChunkColumns; }
  constexpr int chunk_bytes() const {
    return kSlabRows * 2 * (columns() < kChunkColumns ? columns() : kChunkColumns);
  }
  constexpr int pieces() const { return slabs() * 4 * (columns() / 8); }

  constexpr int box_bytes() const { return (block_m + block_n) * kBoxRowBytes; }
  constexpr int stage_bytes() const { return box_bytes() * boxes(); }
  constexpr int epilogue_offset() const { return stages * stage_bytes(); }
  constexpr int epilogue_bytes() const {
    if (staged_store()) return consumers() * store_buffers * chunk_bytes();
    if (split_k > 1) return (pieces() + split_k - 1) / split_k * (split_k - 1) * kPieceBytes;
    // wgmma always reads 64 rows. A shorter tile ignores the extra results, but the bytes that it
    // reads past the last stage must exist.
    const int overrun = kSlabRows - block_m - block_n;
    return overrun > 0 ? overrun * kBoxRowBytes : 0;
  }
  constexpr int scales_offset() const { return epilogue_offset() + epilogue_bytes(); }
  constexpr int barrier_offset() const {
    return scales_offset() + (fp8 ? stages * boxes() * sm90::box_scale_bytes(block_m) : 0);
  }
  constexpr int shared_bytes() const { return barrier_offset() + (2 * stages + 1) * 8; }
};

/// The run-time arguments of one launch.
struct Problem {
  void* c;
  const void* bias;
  long long ldc;
  int m;
  int n;
  int k;
  /// The output, counted in the tiles that a whole cluster covers.
  int units_m;
  int units_n;
  /// Tile order: this many units along M are swept across N before the next ones start.
  int band;
  sm90::Scales scales;
};

}  // namespace gemm_kernel
