// The kernels before and after an expert layer's two products.
#include "grouped_gemm/routing.cuh"
#include "moe/layout.hpp"
#include "sm90/barrier.cuh"
#include "sm90/fragment.cuh"
#include "sm90/overlap.cuh"

namespace moe_kernel {

using namespace sm90;
using grouped_kernel::kMostExperts;
using grouped_kernel::Routing;

constexpr Element kElement = Element::ELEMENT;
constexpr int kSortWarps = kSortThreads / kWarpThreads;
static_assert(kMostExperts <= kSortThreads, "each expert needs a thread");

/// The sum of `value` over this thread and those before it in the block.
__device__ inline int block_running_sum(int value) {
  __shared__ u32 warp_sums[kSortWarps];
  const u32 through = running_sum(value);
  const int warp = warp_index();
  if (lane_index() == kWarpThreads - 1) warp_sums[warp] = through;
  __syncthreads();  // Each warp's sum is written before the others read it.
  return static_cast<int>(
      through + __reduce_add_sync(kAllLanes, lane_index() < warp ? warp_sums[lane_index()] : 0));
}

__device__ inline int load_from_block(int rank, const int& own) {
  int value = 0;
  asm volatile("ld.shared::cluster.s32 %0, [%1];"
               : "=r"(value)
               : "r"(in_block(shared_address(&own), rank))
               : "memory");
  return value;
}

/// Calls use(pair, expert, weight_bits) for this block's stretch of the pairs, with several loads
/// in flight.
template <typename Use>
__device__ inline void for_each_pair(const Routing& routing, const Use& use) {
  constexpr int kInFlight = 8;
  const int first = static_cast<int>(u64{blockIdx.x} * routing.pairs / kSortBlocks);
  const int end = static_cast<int>(u64{blockIdx.x + 1} * routing.pairs / kSortBlocks);
  for (int pair = first + static_cast<int>(threadIdx.x); pair < end;
       pair += kInFlight * kSortThreads) {
    int experts[kInFlight];
    u32 weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      weights[i] = weight_bits(routing, min(pair + i * kSortThreads, end - 1));
      experts[i] = expert_of(routing, min(pair + i * kSortThreads, end - 1));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (pair + i * kSortThreads < end) use(pair + i * kSortThreads, experts[i], weights[i]);
    }
  }
}

/// Each block counts a stretch of the pairs, learns the other blocks' counts, and gives its pairs
/// their rows. The order within an expert varies from run to run; no row's sums depend on it.
extern "C" __global__ void __launch_bounds__(kSortThreads)
    wavetune_moe_sort(const __grid_constant__ Routing routing) {
  __shared__ int counts[kMostExperts];
  __shared__ int next_row[kMostExperts];
  const int thread = static_cast<int>(threadIdx.x);
  counts[thread] = 0;
  __syncthreads();  // The counts are zero before anyone adds to them.
  wait_for_previous_kernel();
  let_next_kernel_start();
  for_each_pair(routing, [&](int /*pair*/, int expert, u32 /*weight*/) {
    if (expert >= 0) atomicAdd(&counts[expert], 1);
  });
  cluster_sync();  // They are complete before any block reads them.
  int earlier = 0;
  int all = 0;
  if (thread < routing.experts) {
#pragma unroll
    for (int block = 0; block < kSortBlocks; ++block) {
      const int count = load_from_block(block, counts[thread]);
      all += count;
      if (block < static_cast<int>(blockIdx.x)) earlier += count;
    }
  }
  const int end = block_running_sum(all);
  if (blockIdx.x == 0 && thread < routing.experts) routing.ends[thread] = end;
  next_row[thread] = end - all + earlier;
  cluster_sync();  // The next rows are known, and no block still reads the counts of one that ends.
  for_each_pair(routing, [&](int pair, int expert, u32 weight) {
    const int row = expert >= 0 ? atomicAdd(&next_row[expert], 1) : -1;
    place(routing, pair, row, weight);
    if (row >= 0) routing.tokens[row] = pair / routing.top_k;
  });
}

/// One block for each token and stretch of its row. The experts' weighted results are added in
/// fp32, in the order of the token's ids.
extern "C" __global__ void __launch_bounds__(kCombineThreads)
    wavetune_moe_combine(const __grid_constant__ Combine job) {
  constexpr int kInFlight = 8;
  const int token = static_cast<int>(blockIdx.x);
  const int unit = static_cast<int>(blockIdx.y * kCombineThreads + threadIdx.x);
  const int units = job.hidden / 8;
  float sums[8] = {};
  for (int first = 0; first < job.top_k; first += kInFlight) {
    // These were complete before the first product let the second one start.
    int rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int pair = token * job.top_k + min(first + i, job.top_k - 1);
      rows[i] = first + i < job.top_k && unit < units ? __ldcg(job.places + pair) : -1;
    }
    wait_for_previous_kernel();
    let_next_kernel_start();
    uint4 parts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      parts[i] = rows[i] < 0
                     ? uint4{}
                     : __ldcs(static_cast<const uint4*>(job.sorted) + 1LL * rows[i] * units + unit);
    }
#pragma unroll
    for (const uint4& part : parts) {
      const u32 words[] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        sums[j] += widen<kElement>(static_cast<u16>(words[j / 2] >> j % 2 * 16));
      }
    }
  }
  if (unit >= units) return;
  static_cast<uint4*>(job.out)[token * (job.ldo / 8) + unit] = {
      pack<kElement>(sums[0], sums[1]), pack<kElement>(sums[2], sums[3]),
      pack<kElement>(sums[4], sums[5]), pack<kElement>(sums[6], sums[7])};
}

}  // namespace moe_kernel
