// Each expert's rows of A times the transpose of its weights. A producer finds the tiles and feeds
// shared memory; consumer warpgroups multiply by wgmma, at the height that the tile needs.
#include "grouped_gemm/epilogue.cuh"
#include "grouped_gemm/producer.cuh"
#include "sm90/product.cuh"

namespace grouped_kernel {

constexpr int kThreads = kLayout.threads();
constexpr int kTeamWarps = kLayout.team() * 4;
constexpr int kBarrierOffset = kLayout.barrier_offset();
constexpr int kDoneOffset = kLayout.done_offset();
constexpr bool kMoveRegisters = kLayout.moves_registers();
/// Gathering needs this many.
constexpr int kProducerRegisters = 40;

/// Multiplies at the least height from `Height` up that holds the tile's rows.
template <int Height, typename Multiply>
__device__ inline void at_height(int rows, const Multiply& multiply) {
  if constexpr (Height < BLOCK_M) {
    if (rows > Height) return at_height<Height + ROW_STEP>(rows, multiply);
  }
  multiply.template operator()<Height>();
}

/// In ping-pong, the consumer that is sent the end tells the other by this.
__device__ inline Barrier all_done() { return {shared_base() + kDoneOffset}; }

__device__ inline void consume(const Problem& problem, Ring ring, int warp) {
  const int first_row = first_slab(warp) * kSlabRows;
  const auto weights = OperandTile::at(shared_base() + first_row * kBoxRowBytes);
  const auto tokens = OperandTile::at(shared_base() + kOffsetOfA);
  const int steps = steps_of(problem);
  int next_buffer = 0;
  const Turn turn{warp / 4};
  wait_for_previous_kernel();
  for (bool first = turn.warpgroup == 0;; first = false) {
    if (kPingPong && !first) {
      ring.skip(steps);
      turn.take();
      if (__any_sync(kAllLanes, all_done().has_ended(0))) return;
    }
    ring.wait_filled();
    const Tile tile = Ring::read(tile_at(ring));
    if (tile.rows == 0) break;
    if (weighs(problem)) fetch_row_weights(problem, tile, warp);
    Sums sums;
    at_height<ROW_STEP>(tile.rows, [&]<int Height>() {
      if constexpr (kFp8) {
        multiply_scaled_tile<Fp8Plan, Height>(sums, weights, tokens, ring, steps,
                                              first_row + warp % 4 * 16);
      } else {
        const auto all_started = [&] {
          if constexpr (kPingPong) turn.pass();
        };
        multiply_tile<kElement, Height, kBoxes, kBoxBytes>(sums, weights, tokens, ring, steps,
                                                           gathers(problem), all_started);
      }
    });
    with_result_type<kElement>(problem.scales.half != 0, [&]<Element Type>() {
      RowStore<Type>(problem, warp, next_buffer).store(sums, tile);
    });
  }
  if constexpr (CLUSTER_N > 1) ring.finish_stage();
  if constexpr (kPingPong) {
    all_done().arrive_if(lane_index() == 0);
    turn.pass();
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    wavetune_grouped_gemm(const __grid_constant__ RowMaps a, const __grid_constant__ BoxMaps b,
                          const __grid_constant__ Problem problem) {
  const Ring ring(shared_base() + kBarrierOffset);
  const int warp = warp_index();

  if (warp == kConsumerWarps && elect_one()) {
    prefetch(b);
    if (!gathers(problem) && !quantizes(problem)) {
#pragma unroll
      for (const TensorMap& map : a.of_height) prefetch(map);
    }
    ring.init(kTeamWarps, (gathers(problem) ? kProducerWarps : kFp8 ? 1 : 0) * kWarpThreads);
    if constexpr (kPingPong) all_done().init(kTeamWarps);
    publish_barriers();
  }
  if (!settled(problem)) wait_for_previous_kernel();
  if (sorts(problem)) {
    sort_pairs(problem);
  } else if (warp < kConsumerWarps) {
    copy_ends(problem);
  }
  __syncthreads();  // The barriers and the ends exist before this block uses them.
  if constexpr (CLUSTER_N > 1) {
    cluster_arrive();
    cluster_wait();  // The barriers exist in the block that we multicast into.
  }

  if (warp >= kConsumerWarps) {
    if constexpr (kMoveRegisters) shrink_producer<kConsumers, kProducerRegisters>();
    produce(a, b, problem, ring, warp - kConsumerWarps);
  } else {
    if constexpr (kMoveRegisters) grow_consumer<kConsumers, kProducerRegisters>();
    consume(problem, ring, warp);
  }
}

}  // namespace grouped_kernel
