// The kernels before and after an expert layer's two products.
#include "grouped_gemm/layout.hpp"
#include "moe/layout.hpp"
#include "sm90/fragment.cuh"

namespace moe_kernel {

using namespace sm90;
using grouped_kernel::kMostExperts;

constexpr Element kElement = Element::ELEMENT;
constexpr int kDispatchWarps = kDispatchThreads / kWarpThreads;
static_assert(kMostExperts <= kDispatchThreads, "each expert needs a thread");

/// -1 for an id that names no expert.
__device__ inline int expert_of(const Dispatch& job, int pair) {
  const long long id = job.wide_ids != 0 ? static_cast<const long long*>(job.ids)[pair]
                                         : static_cast<const int*>(job.ids)[pair];
  return id >= 0 && id < job.experts ? static_cast<int>(id) : -1;
}

/// The sum of `value` over this thread and those before it in the block.
__device__ inline int block_running_sum(int value) {
  __shared__ u32 warp_sums[kDispatchWarps];
  const u32 through = running_sum(value);
  const int warp = warp_index();
  if (lane_index() == kWarpThreads - 1) warp_sums[warp] = through;
  __syncthreads();  // Each warp's sum is written before the others read it.
  return static_cast<int>(
      through + __reduce_add_sync(kAllLanes, lane_index() < warp ? warp_sums[lane_index()] : 0));
}

/// Whole warp. Several loads are in flight before the first store.
__device__ inline void copy_row(uint4* to, const uint4* from, int units) {
  constexpr int kInFlight = 8;
  for (int first = lane_index(); first < units; first += kInFlight * kWarpThreads) {
    uint4 values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarpThreads < units) values[i] = from[first + i * kWarpThreads];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarpThreads < units) to[first + i * kWarpThreads] = values[i];
    }
  }
}

/// Each block moves a stretch of the pairs. It counts all ids for itself, which costs less than a
/// launch that would. The order within an expert varies from run to run; no row's sums depend on
/// it.
extern "C" __global__ void __launch_bounds__(kDispatchThreads)
    wavetune_moe_dispatch(const __grid_constant__ Dispatch job) {
  __shared__ int earlier[kMostExperts];
  __shared__ int later[kMostExperts];
  const int thread = static_cast<int>(threadIdx.x);
  const int first = static_cast<int>(u64{blockIdx.x} * job.pairs / gridDim.x);
  const int end = static_cast<int>(u64{blockIdx.x + 1} * job.pairs / gridDim.x);

  earlier[thread] = 0;
  later[thread] = 0;
  __syncthreads();  // The counts are zero before anyone adds to them.
#pragma unroll 4
  for (int pair = thread; pair < job.pairs; pair += kDispatchThreads) {
    const int expert = expert_of(job, pair);
    if (expert >= 0) atomicAdd(pair < first ? &earlier[expert] : &later[expert], 1);
  }
  __syncthreads();  // They are complete before they are summed.
  const int expert_end = block_running_sum(earlier[thread] + later[thread]);
  if (blockIdx.x == 0 && thread < job.experts) job.ends[thread] = expert_end;
  int* const next_row = earlier;
  next_row[thread] = expert_end - later[thread];
  __syncthreads();  // Each expert's next row is known before any is taken.

  for (int pair = first + warp_index(); pair < end; pair += kDispatchWarps) {
    int row = -1;
    if (lane_index() == 0) {
      const int expert = expert_of(job, pair);
      if (expert >= 0) row = atomicAdd(&next_row[expert], 1);
      job.places[pair] = row;
    }
    row = __shfl_sync(kAllLanes, row, 0);
    if (row < 0) continue;
    const int units = job.hidden / 8;
    copy_row(static_cast<uint4*>(job.sorted) + static_cast<long long>(row) * units,
             static_cast<const uint4*>(job.x) + pair / job.top_k * (job.ldx / 8), units);
  }
}

/// One block for each token and stretch of its row. The experts' results are weighted and added in
/// fp32, in the order of the token's ids.
extern "C" __global__ void __launch_bounds__(kCombineThreads)
    wavetune_moe_combine(const __grid_constant__ Combine job) {
  const int token = static_cast<int>(blockIdx.x);
  const int unit = static_cast<int>(blockIdx.y * kCombineThreads + threadIdx.x);
  const int units = job.hidden / 8;
  if (unit >= units) return;
  float sums[8] = {};
#pragma unroll 4
  for (int pair = token * job.top_k; pair < (token + 1) * job.top_k; ++pair) {
    const long long row = job.places[pair];
    float weight = job.float_weights != 0
                       ? static_cast<const float*>(job.weights)[pair]
                       : widen<kElement>(static_cast<const u16*>(job.weights)[pair]);
    if (row < 0) weight = 0;
    const uint4 part =
        row < 0 ? uint4{} : static_cast<const uint4*>(job.sorted)[row * units + unit];
    const u32 words[] = {part.x, part.y, part.z, part.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i] += weight * widen<kElement>(static_cast<u16>(words[i / 2] >> i % 2 * 16));
    }
  }
  static_cast<uint4*>(job.out)[token * (job.ldo / 8) + unit] = {
      pack<kElement>(sums[0], sums[1]), pack<kElement>(sums[2], sums[3]),
      pack<kElement>(sums[4], sums[5]), pack<kElement>(sums[6], sums[7])};
}

}  // namespace moe_kernel
