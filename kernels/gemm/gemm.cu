// C = A * B^T + bias. One warp feeds shared memory by TMA; consumer warpgroups multiply by wgmma.
#include "gemm/schedule.cuh"
#include "gemm/split_k.cuh"
#include "sm90/cache_policy.cuh"
#include "sm90/overlap.cuh"
#include "sm90/pipeline.cuh"
#include "sm90/product.cuh"
#include "sm90/scale_copy.cuh"
#include "sm90/scaled_product.cuh"

namespace gemm_kernel {

constexpr int kThreads = kLayout.threads();
constexpr int kTeamWarps = kLayout.team() * 4;
constexpr int kBoxes = kLayout.boxes();
constexpr int kBoxDepth = kLayout.box_k();
constexpr int kBoxBytes = kLayout.box_bytes();
constexpr int kStageBytes = kLayout.stage_bytes();
constexpr int kEpilogueOffset = kLayout.epilogue_offset();
constexpr int kBarrierOffset = kLayout.barrier_offset();
constexpr bool kMulticast = kLayout.multicast_blocks() > 1;
constexpr bool kStagedStore = kLayout.staged_store();
/// Each box of a stage holds A's rows, then B's.
constexpr int kOffsetOfB = BLOCK_M * kBoxRowBytes;

/// Large accumulators need the registers that the producer warpgroup has no use for.
constexpr bool kMoveRegisters = kLayout.moves_registers();

using Ring = Pipeline<NUM_STAGES, CLUSTER_M * CLUSTER_N, kFp8>;

using Fp8Plan = ScaledPlan<kLayout, 0, kSwap ? RowsOf::weights : RowsOf::activations>;

/// This block's share in loading one operand of one tile, which `Sharers` blocks need.
///
/// TMA fills rows past the edge with zeros far more slowly than it loads real ones, so they are
/// not asked for: the box at the edge has a shorter map of its own. What the stage holds in their
/// place reaches only sums that are never stored.
template <int Rows, int Sharers>
class OperandLoad {
 public:
  __device__ OperandLoad(const BoxMaps& maps, int first_row, int matrix_rows, int part, int ranks)
      : row_(first_row + part * kPartRows),
        map_(row_ + kPartRows <= matrix_rows ? maps.whole : maps.edge),
        offset_(part * kPartRows * kBoxRowBytes),
        box_bytes_(max(min(matrix_rows - first_row, Rows), 0) * kBoxRowBytes),
        has_rows_(row_ < matrix_rows),
        ranks_(static_cast<u16>(ranks)) {}

  /// What arrives in each box from all sharers together.
  __device__ int box_bytes() const { return box_bytes_; }

  __device__ void start(SharedAddress to, int k, Barrier filled, bool read_once) const {
    if (!has_rows_) return;
    if constexpr (Sharers == 1) {
      load_box(to, map_, {k, row_}, filled, read_once);
    } else {
      multicast_box(to + offset_, map_, row_, k, filled, ranks_);
    }
  }

 private:
  static constexpr int kPartRows = Rows / Sharers;

  int row_;
  const TensorMap& map_;
  int offset_;
  int box_bytes_;
  bool has_rows_;
  u16 ranks_;
};

__device__ inline void produce(const BoxMaps& a, const BoxMaps& b, const Problem& problem,
                               SharedAddress shared, Ring ring) {
  const int rank_m = Schedule::rank_m();
  const int rank_n = Schedule::rank_n();
  const int same_m = (1 | 1 << CLUSTER_M) << rank_m;
  const int same_n = 3 << rank_n * CLUSTER_M;
  wait_for_previous_kernel();
  for (Schedule schedule(problem); schedule.has_tile(); schedule.advance()) {
    const Origin origin = schedule.origin();
    const int rows_of_a = Fp8Plan::kQuantizes && problem.scales.wide != nullptr ? 0 : problem.m;
    const OperandLoad<BLOCK_M, CLUSTER_N> load_a(a, origin.m, rows_of_a, rank_n, same_m);
    const OperandLoad<BLOCK_N, CLUSTER_M> load_b(b, origin.n, problem.n, rank_m, same_n);
    const int end = schedule.end_step();
#pragma unroll 1
    for (int step = schedule.first_step(); step < end; ++step, ring.advance()) {
      const Barrier filled = ring.acquire((load_a.box_bytes() + load_b.box_bytes()) * kBoxes);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const SharedAddress to = shared + ring.stage() * kStageBytes + box * kBoxBytes;
        load_b.start(to + kOffsetOfB, step * BLOCK_K + box * kBoxDepth, filled,
                     problem.units_m == 1);
        load_a.start(to, step * BLOCK_K + box * kBoxDepth, filled, false);
      }
    }
  }
  let_next_kernel_start();
  if constexpr (kMulticast) ring.drain();
}

/// Whole warp.
__device__ inline void produce_scales(const Problem& problem, Ring ring, ScaleTurn<Fp8Plan> turn) {
  wait_for_previous_kernel();
  for (Schedule schedule(problem); schedule.has_tile(); schedule.advance()) {
    const Origin origin = schedule.origin();
    const int run = lane_index() * kScaleRun;
    const ScaleCopy<Fp8Plan> scales(problem.scales, origin.m, min(problem.m - origin.m, BLOCK_M),
                                    run < min(problem.n - origin.n, BLOCK_N) ? origin.n + run : -1,
                                    0);
    const int end = schedule.end_step();
#pragma unroll 1
    for (int step = schedule.first_step(); step < end; ++step, ring.advance()) {
      if (turn.take()) scales.fill(ring, step * BLOCK_K, problem.k);
    }
  }
  wait_for_pieces();
}

__device__ inline void consume(const BoxMaps& c, const Problem& problem, SharedAddress shared,
                               Ring ring, const SplitReduction& split, int warp) {
  StagedStore staged(shared + kEpilogueOffset, c, warp);
  const int first_row = warp_row(warp / 4 * 4, 0);
  const auto rows = OperandTile::at(shared + (kSwap ? kOffsetOfB : 0) + first_row * kBoxRowBytes);
  const auto columns = OperandTile::at(shared + (kSwap ? 0 : kOffsetOfB));
  const Turn turn{warp / 4};
  Schedule schedule(problem);
  const int steps = schedule.end_step() - schedule.first_step();
  wait_for_previous_kernel();
  for (int tile = 0; schedule.has_tile(); ++tile, schedule.advance()) {
    if constexpr (kPingPong) {
      if (tile % 2 != turn.warpgroup) {
        ring.skip(steps);
        continue;
      }
      if (tile > 0) turn.take();
    }
    const Origin origin = schedule.origin();
    Sums sums;
    if constexpr (kFp8) {
      multiply_scaled_tile<Fp8Plan, kColumns>(sums, rows, columns, ring, steps, warp_row(warp, 0));
      if (problem.scales.channels != 0) scale_channels(sums, problem, origin, warp);
    } else {
      multiply_tile<kElement, kColumns, kBoxes, kBoxBytes>(
          sums, rows, columns, ring, steps, false, [&] {
            if (kPingPong && schedule.has_next_tile()) turn.pass();
          });
    }
    with_result_type<kElement>(problem.scales.half != 0, [&]<Element Type>() {
      if (problem.bias != nullptr && (SPLIT_K == 1 || Schedule::rank() == 0)) {
        add_bias<Type>(sums, problem, origin, warp);
      }
      if constexpr (SPLIT_K > 1) {
        cluster_wait();  // Every block's inbox barrier exists before anything is sent to it.
        split.reduce_and_store<Type>(sums, problem, origin, warp);
      } else if constexpr (kStagedStore) {
        staged.store<Type>(sums, origin);
      } else {
        store_direct<Type>(sums, problem, origin, warp);
      }
    });
    // The inbox serves once: a split launch has one cluster for each tile.
    if constexpr (SPLIT_K > 1) break;
  }
  if constexpr (kStagedStore) staged.finish();
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    wavetune_gemm(const __grid_constant__ BoxMaps a, const __grid_constant__ BoxMaps b,
                  const __grid_constant__ BoxMaps c, const __grid_constant__ Problem problem) {
  const SharedAddress shared = shared_base();
  const Ring ring(shared + kBarrierOffset);
  const SplitReduction split(shared + kEpilogueOffset,
                             {shared + kBarrierOffset + 2 * NUM_STAGES * Barrier::kBytes},
                             Schedule::rank());
  const int warp = warp_index();

  if (warp == kConsumerWarps && elect_one()) {
    prefetch(b);
    prefetch(a);
  }
  if (warp == 0 && elect_one()) {
    ring.init(kTeamWarps, kFp8 ? kWarpThreads : 0);
    if constexpr (SPLIT_K > 1) split.init();
    publish_barriers();
  }
  __syncthreads();  // The barriers exist before this block uses them.
  if constexpr (kMulticast || SPLIT_K > 1) cluster_arrive();
  if constexpr (kMulticast) cluster_wait();  // They exist in the blocks that we multicast into.

  if (warp >= kConsumerWarps) {
    if constexpr (kMoveRegisters) shrink_producer<kConsumers>();
    if (warp == kConsumerWarps && elect_one()) produce(a, b, problem, shared, ring);
    if (warp == kConsumerWarps + 1 && elect_one()) {
      if constexpr (kStagedStore) prefetch(c);
      if constexpr (SPLIT_K > 1) split.expect_pieces();
    }
    if constexpr (kFp8) {
      __syncwarp();
      if (warp > kConsumerWarps) produce_scales(problem, ring, {warp - kConsumerWarps - 1});
    }
    if constexpr (SPLIT_K > 1) cluster_wait();
  } else {
    if constexpr (kMoveRegisters) grow_consumer<kConsumers>();
    consume(c, problem, shared, ring, split, warp);
  }
}

}  // namespace gemm_kernel
