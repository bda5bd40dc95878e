// What the grouped GEMM's host and device code must agree on. Plain C++: both compile it.
#pragma once

#include "sm90/scales.hpp"

namespace grouped_kernel {

constexpr int kMostExperts = 1024;
/// The most values that a tile's height can take.
constexpr int kMostHeights = 8;
/// A gated product holds gate and up rows in alternating runs of this many, which brings each pair
/// to one thread.
constexpr int kGateRun = 8;

/// A gated FP8 tile of this many rows of the weights spans one block of its results' scales, and so
/// can quantise them.
constexpr int kQuantizingRows = 2 * sm90::kScaleBlock;

/// Up to this many pairs of a token and an expert, each block of a product can sort them itself.
constexpr int kFewPairs = 128;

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
  int ping_pong;
  bool fp8;

  constexpr int heights() const { return block_m / row_step; }
  constexpr int slabs() const { return block_n / sm90::kSlabRows; }
  /// The consumer warpgroups that share one tile, and all of them.
  constexpr int team() const { return ping_pong != 0 ? 1 : slabs() == 4 ? 2 : slabs(); }
  constexpr int consumers() const { return ping_pong != 0 ? 2 : team(); }
  constexpr int slabs_per_consumer() const { return slabs() / team(); }
  /// Elements of K in a box, and boxes in a stage.
  constexpr int box_k() const { return fp8 ? sm90::kScaleBlock : sm90::kBoxK; }
  constexpr int boxes() const { return block_k / box_k(); }
  constexpr int partials() const {
    if (!fp8) return 0;
    return sm90::partial_products(slabs_per_consumer(), boxes(), block_m, true, consumers());
  }
  constexpr int accumulator_registers() const {
    return sm90::scaled_registers(slabs_per_consumer(), partials(), block_m, fp8);
  }
  constexpr bool moves_registers() const { return consumers() > 1 && accumulator_registers() > 64; }
  /// Whether it can quantise wide rows, which takes more registers than a producer keeps.
  constexpr bool quantizes() const { return fp8 && !moves_registers(); }
  /// Registers move only between whole warpgroups. Otherwise one warp is enough to produce, but
  /// in FP8 three more copy the scales.
  constexpr int producer_warps() const { return moves_registers() || fp8 ? 4 : 1; }
  constexpr int threads() const { return consumers() * 128 + producer_warps() * 32; }

  /// Rows of the output that are staged at once, in one of a consumer's two buffers.
  constexpr int chunk_rows() const { return block_m > 16 ? 32 : 16; }
  constexpr int chunk_bytes() const { return chunk_rows() * sm90::kStagedRowBytes; }

  constexpr int box_bytes() const { return (block_m + block_n) * sm90::kBoxRowBytes; }
  constexpr int stage_bytes() const { return box_bytes() * boxes(); }
  constexpr int staging_offset() const { return stages * stage_bytes(); }
  constexpr int tiles_offset() const { return staging_offset() + consumers() * 2 * chunk_bytes(); }
  constexpr int ends_offset() const { return tiles_offset() + stages * int{sizeof(Tile)}; }
  constexpr int scales_offset() const { return ends_offset() + kMostExperts * 4; }
  constexpr int barrier_offset() const {
    return scales_offset() + (fp8 ? stages * boxes() * sm90::box_scale_bytes(block_m) : 0);
  }
  constexpr int done_offset() const { return barrier_offset() + 2 * stages * 8; }
  constexpr int shared_bytes() const { return done_offset() + ping_pong * 8; }
};

enum class WeightType : unsigned char { fp32, bf16, fp16 };

/// The experts that each token goes to, and the order that sorting those pairs by expert gives.
struct Routing {
  const void* ids;
  /// The router's, for each pair.
  const void* weights;
  /// The row after each expert's last.
  int* ends;
  /// Each pair's row, or -1 if its id names no expert.
  int* places;
  /// Each row's token.
  int* tokens;
  float* row_weights;
  WeightType weight_type;
  int wide_ids;
  int pairs;
  int top_k;
  int experts;
};

/// With g at most `limit` and u within it, a gated product gives g * sigmoid(g * P(g^2)) *
/// (u + up_shift). The polynomial P makes that SiLU or either GELU.
struct Gate {
  static constexpr int kTerms = 5;
  /// P is constant from here on, where the sigmoid has long been 0 or 1.
  static constexpr float kLargestSquare = 50;

  /// 0 for plain SwiGLU, which reads nothing else here.
  int general;
  float limit;
  float up_shift;
  float terms[kTerms];  // NOLINT(modernize-avoid-c-arrays)
};

/// What a gated product rounds to 16 bits on the way, so as to give the results of the kernels that
/// it stands in for. A compiled MLP rounds the gate's product and up's. The engines' expert layers,
/// and eager PyTorch, round the SiLU too.
enum class Rounded : unsigned char { nothing, products, products_and_silu };

/// The run-time arguments of one launch.
struct Problem {
  void* c;
  /// Null if there is one expert, which has all the rows.
  const int* ends;
  long long ldc;
  int experts;
  int rows;
  /// Of the output: half the weights' rows if the product is gated.
  int n;
  int k;
  /// Of a tile. Fewer than the config's, if that would leave most SMs idle.
  int tile_columns;
  /// Across n, counted in what a whole cluster covers.
  int units_n;
  /// Null, or a value for each row of the weights.
  const void* bias;
  /// Whether the weights and the ends were complete when the kernel before let this one start.
  int settled;
  /// Null, or what each row of a product that is not gated is multiplied by before it is rounded.
  const float* row_weights;
  sm90::Scales scales;

  // Only a gated product reads the rest.
  /// Whether the gate's rows and up's alternate in the weights.
  int interleaved;
  Gate gate;
  Rounded rounded;
  /// If set, c is e4m3, and gets a scale for each row and block. The rows' scales are neighbours.
  float* c_scales;
  long long c_block_stride;
  int powers_of_two;
  /// If set, the rows are gathered from this matrix of tokens, by the routing. If that has no
  /// `tokens`, the blocks sort its ids themselves, and fill in the rest of it. In FP8 the tokens
  /// are `scales.wide` instead.
  const void* tokens;
  /// Their stride, in pieces of 16 bytes. All tokens together have fewer than 2^32.
  unsigned token_pieces;
  Routing routing;
};

}  // namespace grouped_kernel
