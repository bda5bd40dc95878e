// Runs the scheduler in one block.
#include "paged_attention/scheduler.hpp"
#include "sm90/overlap.cuh"
#include "sm90/thread.cuh"

namespace paged_kernel {

using namespace sm90;

constexpr int kScheduleWarps = kScheduleThreads / kWarpThreads;

/// The loops that Scheduler asks for. Values are not negative.
struct BlockTeam {
  /// Shared memory, one for each warp.
  long long* totals;

  template <typename Action>
  __device__ void each(int count, const Action& action) const {
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kScheduleThreads) action(i);
    __syncthreads();
  }

  template <typename Value, typename Keep>
  __device__ long long sum(int count, const Value& value, const Keep& keep) const {
    return scan(count, value, keep, [](long long a, long long b) { return a + b; });
  }

  template <typename Value>
  __device__ long long most(int count, const Value& value) const {
    return scan(
        count, value, [](int, long long) {}, [](long long a, long long b) { return max(a, b); });
  }

 private:
  template <typename Value, typename Keep, typename Join>
  __device__ long long scan(int count, const Value& value, const Keep& keep,
                            const Join& join) const {
    const auto over_lanes = [&](long long running, int lanes) {
#pragma unroll
      for (int distance = 1; distance < lanes; distance *= 2) {
        const long long before = __shfl_up_sync(kAllLanes, running, distance);
        if (lane_index() >= distance) running = join(running, before);
      }
      return running;
    };
    const int warp = warp_index();
    long long total = 0;
    for (int first = 0; first < count; first += kScheduleThreads) {
      const int i = first + static_cast<int>(threadIdx.x);
      const long long in_warp = over_lanes(i < count ? value(i) : 0, kWarpThreads);
      if (lane_index() == kWarpThreads - 1) totals[warp] = in_warp;
      __syncthreads();  // The warps' totals are written before they are read.
      const long long warps = over_lanes(totals[lane_index() % kScheduleWarps], kScheduleWarps);
      const long long before = __shfl_sync(kAllLanes, warps, max(warp - 1, 0));
      if (i < count) keep(i, join(join(total, warp == 0 ? 0 : before), in_warp));
      total = join(total, __shfl_sync(kAllLanes, warps, kScheduleWarps - 1));
      __syncthreads();  // They are read before they are overwritten, and all that was kept is
                        // visible.
    }
    return total;
  }
};

extern "C" __global__ void __launch_bounds__(kScheduleThreads)
    wavetune_paged_schedule(const __grid_constant__ Batch batch) {
  __shared__ ScheduleScratch scratch;
  __shared__ long long totals[kScheduleWarps];
  wait_for_previous_kernel();
  let_next_kernel_start();
  const BlockTeam team{totals};
  Scheduler<BlockTeam>(batch, scratch, team).run();
}

}  // namespace paged_kernel
