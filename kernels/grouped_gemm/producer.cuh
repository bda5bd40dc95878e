// Fills the stages: the weights by TMA, and the rows by TMA or by gathering them from their tokens.
#pragma once

#include "grouped_gemm/ends.cuh"
#include "grouped_gemm/schedule.cuh"
#include "sm90/cache_policy.cuh"
#include "sm90/overlap.cuh"
#include "sm90/pipeline.cuh"
#include "sm90/scale_copy.cuh"
#include "sm90/scaled_product.cuh"

namespace grouped_kernel {

constexpr int kHeights = kLayout.heights();
constexpr int kBoxes = kLayout.boxes();
constexpr int kBoxDepth = kLayout.box_k();
constexpr int kBoxBytes = kLayout.box_bytes();
constexpr int kTilesOffset = kLayout.tiles_offset();
/// Each box of a stage holds the weights, then A's rows.
constexpr int kOffsetOfA = BLOCK_N * kBoxRowBytes;

using Ring = Pipeline<NUM_STAGES, CLUSTER_N, kFp8>;

using Fp8Plan = ScaledPlan<kLayout, kOffsetOfA, kGated ? RowsOf::paired_weights : RowsOf::weights>;

/// Views of A. A box of the i-th is one block's part of a tile of (i + 1) * ROW_STEP rows.
struct RowMaps {
  TensorMap of_height[kHeights];
};

/// A tile travels with its first stage.
__device__ inline Tile& tile_at(const Ring& ring) {
  return shared_at<Tile>(kTilesOffset)[ring.stage()];
}

__device__ inline SharedAddress box_at(const Ring& ring, int box) {
  return shared_base() + (ring.stage() * kBoxes + box) * kBoxBytes;
}

__device__ inline int steps_of(const Problem& problem) {
  return static_cast<int>((static_cast<u32>(problem.k) + BLOCK_K - 1) / BLOCK_K);
}

/// One tile's weights.
class WeightLoad {
 public:
  __device__ WeightLoad(const BoxMaps& maps, const Problem& problem, const Tile& tile,
                        bool read_once)
      // Not by testing a clamped count for equality: CUDA 13.0's assembler folds that test into the
      // clamp, the wrong way round.
      : map_(tile.first_column + problem.tile_columns <= problem.n ? maps.whole : maps.edge),
        columns_(max(min(problem.n - tile.first_column, problem.tile_columns), 0)),
        tile_(tile),
        read_once_(read_once) {}

  /// Opens an empty stage, in each box of which TMA will also put `rows_bytes` of A.
  __device__ void start(const Ring& ring, int step, int rows_bytes) const {
    if (step == 0) tile_at(ring) = tile_;
    const Barrier filled =
        ring.announce((columns_ * kWeightsPerColumn * kBoxRowBytes + rows_bytes) * kBoxes);
    if (CLUSTER_N > 1 && columns_ <= 0) return;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const int k = step * BLOCK_K + box * kBoxDepth;
      const SharedAddress to = box_at(ring, box);
      if constexpr (kGated) {
        load_box(to, map_, {k, 0, 0, tile_.first_column / kGateRun, tile_.expert}, filled,
                 read_once_);
      } else {
        load_box(to, map_, {k, tile_.first_column, tile_.expert}, filled, read_once_);
      }
    }
  }

 private:
  const TensorMap& map_;
  int columns_;
  Tile tile_;
  bool read_once_;
};

/// One producer warp's share of a tile's rows, which TMA cannot gather. Eight lanes copy one row of
/// a box, and swizzle it as TMA would.
class RowGather {
 public:
  __device__ RowGather(const Problem& problem, const Tile& tile, int warp)
      : problem_(problem), rows_(tile.rows), warp_(warp) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int row = row_of(i * 8 + lane_index() / 4, lane_index() % 4);
      const u32 token = row < rows_ ? tokens_of_rows(problem)[tile.first_row + row] : 0;
      starts_[i] = token * problem.token_pieces;
    }
  }

  __device__ void start(SharedAddress to, int k) const {
    const int lane = lane_index();
    const bool inside = k + lane % 8 * 8 < problem_.k;
    const u32 piece = inside ? static_cast<u32>(k) / 8 + lane % 8 : 0;
    const u32 row = row_of(0, lane / 8);
    const SharedAddress own = to + row * kBoxRowBytes + (lane % 8 ^ row % 8) * 16;
#pragma unroll
    for (int first = 0; first < kPasses; first += kBatch) {
      if (first * kPassRows >= rows_) break;
      u32 starts[kBatch];
#pragma unroll
      for (int pass = first; pass < min(first + kBatch, kPasses); ++pass) {
        starts[pass - first] = __shfl_sync(kAllLanes, starts_[pass / 8], pass % 8 * 4 + lane / 8);
      }
#pragma unroll
      for (int pass = first; pass < min(first + kBatch, kPasses); ++pass) {
        copy_piece((own ^ pass * kPassRows % 8 * 16) + pass * kPassRows * kBoxRowBytes,
                   static_cast<const uint4*>(problem_.tokens) + (starts[pass - first] + piece),
                   inside);
      }
    }
  }

 private:
  static constexpr int kPassRows = 4 * kProducerWarps;
  static constexpr int kPasses = BLOCK_M / kPassRows;
  /// Passes with no branch between them. One at a time, each would wait for its own shuffle, and
  /// the tensor cores for them all. A producer that gave its registers away has none for that.
  static constexpr int kBatch = kLayout.moves_registers() ? 1 : 4;
  /// The lanes hold where the rows of eight passes start in each register.
  static constexpr int kHeld = (kPasses + 7) / 8;

  __device__ int row_of(int pass, int of_four) const {
    return pass * kPassRows + warp_ * 4 + of_four;
  }

  const Problem& problem_;
  int rows_;
  int warp_;
  u32 starts_[kHeld];
};

/// Only the elected lane of the first producer warp. The weights of the first `early` stages are
/// asked for while the kernel before still runs.
__device__ inline void load_tile(const RowMaps& a, const WeightLoad& weights,
                                 const Problem& problem, const Tile& tile, Ring& ring, int early) {
  const int height = static_cast<int>(static_cast<u32>(tile.rows - 1) / ROW_STEP);
  const int part_rows = (height + 1) * (ROW_STEP / CLUSTER_N);
  const int part_start = Schedule::rank() * part_rows;
  const int rows_bytes = quantizes(problem) ? 0 : part_rows * CLUSTER_N * kBoxRowBytes;
  if (early > 0) {
    Ring ahead = ring;
#pragma unroll 1
    for (int step = 0; step < early; ++step, ahead.advance())
      weights.start(ahead, step, rows_bytes);
    wait_for_previous_kernel();
  }
#pragma unroll 1
  for (int step = 0; step < steps_of(problem); ++step, ring.advance()) {
    if (step >= early) {
      ring.wait_emptied();
      weights.start(ring, step, rows_bytes);
    }
    if (quantizes(problem)) continue;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const SharedAddress to = box_at(ring, box) + kOffsetOfA;
      const int k = step * BLOCK_K + box * kBoxDepth;
      if constexpr (CLUSTER_N == 1) {
        load_box(to, a.of_height[height], tile.first_row, k, ring.filled());
      } else {
        multicast_box(to + part_start * kBoxRowBytes, a.of_height[height],
                      tile.first_row + part_start, k, ring.filled(), (1 << CLUSTER_N) - 1);
      }
    }
  }
}

/// All lanes of all producer warps.
__device__ inline void gather_tile(const WeightLoad& weights, const Problem& problem,
                                   const Tile& tile, Ring& ring, int warp) {
  const RowGather rows(problem, tile, warp);
#pragma unroll 1
  for (int step = 0; step < steps_of(problem); ++step, ring.advance()) {
    ring.wait_emptied();
    if (warp == 0 && elect_one()) weights.start(ring, step, 0);
    __syncwarp();
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      rows.start(box_at(ring, box) + kOffsetOfA, step * BLOCK_K + box * kBoxDepth);
    }
    ring.arrive_after_pieces();
  }
}

/// Whole warp.
__device__ inline void produce_scales(const Problem& problem, Ring ring, ScaleTurn<Fp8Plan> turn) {
  Schedule schedule(problem, shared_ends());
  wait_for_previous_kernel();
  for (Tile tile = schedule.next(); tile.rows > 0; tile = schedule.next()) {
    const int run = lane_index() / kWeightsPerColumn * kScaleRun;
    const bool inside = run < min(problem.n - tile.first_column, problem.tile_columns);
    const ScaleCopy<Fp8Plan> scales(
        problem.scales, tile.first_row, tile.rows,
        inside ? weight_row(problem, tile.first_column + run, lane_index() % 2) : -1, tile.expert,
        kGated ? tokens_of_rows(problem) : nullptr);
#pragma unroll 1
    for (int step = 0; step < steps_of(problem); ++step, ring.advance()) {
      if (turn.take()) scales.fill(ring, step * BLOCK_K, problem.k);
    }
  }
  if (turn.take()) {
    ring.wait_emptied();
    ring.arrive_after_pieces();
  }
  wait_for_pieces();
}

/// Whole warp, which is counted from the first producer warp.
__device__ inline void produce(const RowMaps& a, const BoxMaps& b, const Problem& problem,
                               Ring ring, int warp) {
  if (kFp8 && warp > 0) return produce_scales(problem, ring, {warp - 1});
  if (warp > 0 && !gathers(problem)) return;
  Schedule schedule(problem, shared_ends());
  for (int early = settled(problem) ? min(steps_of(problem), NUM_STAGES) : 0;; early = 0) {
    const Tile tile = schedule.next();
    if (tile.rows == 0) break;
    const WeightLoad weights(b, problem, tile, tile.rows == schedule.rows(tile.expert));
    if (gathers(problem)) {
      gather_tile(weights, problem, tile, ring, warp);
    } else if (elect_one()) {
      load_tile(a, weights, problem, tile, ring, early);
    }
    __syncwarp();
  }
  let_next_kernel_start();
  if (gathers(problem)) {
    ring.wait_emptied();
    ring.arrive_after_pieces();
  }
  if (warp == 0 && elect_one()) {
    ring.wait_emptied();
    tile_at(ring) = {};
    ring.announce(0);
    ring.advance();
    if constexpr (CLUSTER_N > 1) ring.drain();
  }
  if (gathers(problem)) wait_for_pieces();
}

}  // namespace grouped_kernel
