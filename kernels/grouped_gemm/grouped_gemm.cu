// Each expert's rows of A times the transpose of its weights. One warp finds the tiles and feeds
// shared memory by TMA; consumer warpgroups multiply by wgmma, at the height that the tile needs.
#include "grouped_gemm/epilogue.cuh"
#include "grouped_gemm/schedule.cuh"
#include "sm90/copy.cuh"
#include "sm90/pipeline.cuh"
#include "sm90/product.cuh"

namespace grouped_kernel {

constexpr int kThreads = kLayout.threads();
constexpr int kHeights = kLayout.heights();
constexpr int kBoxes = BLOCK_K / kBoxK;
constexpr int kBoxBytes = kLayout.box_bytes();
constexpr int kTilesOffset = kLayout.tiles_offset();
constexpr int kEndsOffset = kLayout.ends_offset();
constexpr int kBarrierOffset = kLayout.barrier_offset();
constexpr bool kMoveRegisters = kLayout.moves_registers();
/// Each box of a stage holds the weights, then A's rows.
constexpr int kOffsetOfA = BLOCK_N * kBoxRowBytes;

using Ring = Pipeline<NUM_STAGES, CLUSTER_N>;

/// Views of A. A box of the i-th is one block's part of a tile of (i + 1) * ROW_STEP rows.
struct RowMaps {
  TensorMap of_height[kHeights];
};

/// A tile travels with its first stage.
__device__ inline Tile& tile_at(const Ring& ring) {
  return shared_at<Tile>(kTilesOffset)[ring.stage()];
}

__device__ inline int steps_of(const Problem& problem) {
  return static_cast<int>((static_cast<u32>(problem.k) + BLOCK_K - 1) / BLOCK_K);
}

__device__ inline void load_tile(const RowMaps& a, const BoxMaps& b, const Problem& problem,
                                 const Tile& tile, Ring& ring) {
  const int height = static_cast<int>(static_cast<u32>(tile.rows - 1) / ROW_STEP);
  const int part_rows = (height + 1) * (ROW_STEP / CLUSTER_N);
  const int part_start = Schedule::rank() * part_rows;
  // Not by testing a clamped count for equality: CUDA 13.0's assembler folds that test into the
  // clamp, the wrong way round.
  const bool whole = tile.first_column + kTileColumns <= problem.n;
  const int edge_columns = tile.first_column < problem.n ? problem.n % kTileColumns : 0;
  const int columns = whole ? kTileColumns : edge_columns;
  const TensorMap& weights = whole ? b.whole : b.edge;
  const int bytes = (part_rows * CLUSTER_N + columns * kWeightsPerColumn) * kBoxRowBytes * kBoxes;
#pragma unroll 1
  for (int first_k = 0; first_k < problem.k; first_k += BLOCK_K, ring.advance()) {
    ring.wait_emptied();
    if (first_k == 0) tile_at(ring) = tile;
    const Barrier filled = ring.announce(bytes);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const SharedAddress to = shared_base() + (ring.stage() * kBoxes + box) * kBoxBytes;
      const int k = first_k + box * kBoxK;
      if (CLUSTER_N == 1 || columns > 0) {
        if constexpr (kGated) {
          load_box(to, weights, {k, 0, 0, tile.first_column / kGateRun, tile.expert}, filled);
        } else {
          load_box(to, weights, {k, tile.first_column, tile.expert}, filled);
        }
      }
      if constexpr (CLUSTER_N == 1) {
        load_box(to + kOffsetOfA, a.of_height[height], tile.first_row, k, filled);
      } else {
        multicast_box(to + kOffsetOfA + part_start * kBoxRowBytes, a.of_height[height],
                      tile.first_row + part_start, k, filled, (1 << CLUSTER_N) - 1);
      }
    }
  }
}

/// Whole warp. Only the elected lane keeps its place in the ring.
__device__ inline void produce(const RowMaps& a, const BoxMaps& b, const Problem& problem,
                               Ring ring) {
  Schedule schedule(problem, shared_at<int>(kEndsOffset));
  while (true) {
    const Tile tile = schedule.next();
    if (tile.rows == 0) break;
    if (elect_one()) load_tile(a, b, problem, tile, ring);
    __syncwarp();
  }
  if (elect_one()) {
    ring.wait_emptied();
    tile_at(ring) = {};
    ring.announce(0);
    ring.advance();
    if constexpr (CLUSTER_N > 1) ring.drain();
  }
}

/// Multiplies at the least height from `Height` up that holds the tile's rows.
template <int Height>
__device__ inline void multiply_at_height(Sums& sums, int rows, OperandTile weights,
                                          OperandTile tokens, Ring& ring, int steps) {
  if constexpr (Height < BLOCK_M) {
    if (rows > Height) {
      multiply_at_height<Height + ROW_STEP>(sums, rows, weights, tokens, ring, steps);
      return;
    }
  }
  multiply_tile<kElement, Height, kBoxes, kBoxBytes>(sums, weights, tokens, ring, steps);
}

__device__ inline void consume(const Problem& problem, Ring ring, int warp) {
  const auto weights =
      OperandTile::at(shared_base() + warp / 4 * kSlabs * kSlabRows * kBoxRowBytes);
  const auto tokens = OperandTile::at(shared_base() + kOffsetOfA);
  RowStore output(problem, warp);
  while (true) {
    ring.wait_filled();
    const Tile tile = Ring::read(tile_at(ring));
    if (tile.rows == 0) break;
    Sums sums;
    multiply_at_height<ROW_STEP>(sums, tile.rows, weights, tokens, ring, steps_of(problem));
    output.store(sums, tile);
  }
  if constexpr (CLUSTER_N > 1) ring.finish_stage();
}

/// By the consumers. Whatever `ends` holds, nothing outside the matrices is then touched.
__device__ inline void copy_ends(const Problem& problem) {
  constexpr int kCopiers = kConsumers * kWarpgroupThreads;
  constexpr int kEach = (kMostExperts + kCopiers - 1) / kCopiers;
  int ends[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int expert = static_cast<int>(threadIdx.x) + i * kCopiers;
    ends[i] = expert < problem.experts ? problem.ends[expert] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int expert = static_cast<int>(threadIdx.x) + i * kCopiers;
    if (expert < kMostExperts)
      shared_at<int>(kEndsOffset)[expert] = max(min(ends[i], problem.rows), 0);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    wavetune_grouped_gemm(const __grid_constant__ RowMaps a, const __grid_constant__ BoxMaps b,
                          const __grid_constant__ Problem problem) {
  const Ring ring(shared_base() + kBarrierOffset);
  const int warp = warp_index();

  if (warp == kConsumerWarps) {
    if (elect_one()) {
      prefetch(b);
#pragma unroll
      for (const TensorMap& map : a.of_height) prefetch(map);
      ring.init(kConsumerWarps);
      publish_barriers();
    }
  } else if (warp < kConsumerWarps) {
    copy_ends(problem);
  }
  __syncthreads();  // The barriers and the ends exist before this block uses them.
  if constexpr (CLUSTER_N > 1) {
    cluster_arrive();
    cluster_wait();  // The barriers exist in the block that we multicast into.
  }

  if (warp >= kConsumerWarps) {
    if constexpr (kMoveRegisters) shrink_producer<kConsumers>();
    if (warp == kConsumerWarps) produce(a, b, problem, ring);
  } else {
    if constexpr (kMoveRegisters) grow_consumer<kConsumers>();
    consume(problem, ring, warp);
  }
}

}  // namespace grouped_kernel
