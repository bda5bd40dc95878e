// Merges the parts of the tiles that the schedule has cut, in a fixed order. The grid has a block
// for each slot along x, and the blocks of a tile's parts share that tile out.
#include "paged_attention/layout.hpp"
#include "sm90/fragment.cuh"
#include "sm90/math.cuh"
#include "sm90/overlap.cuh"

namespace paged_kernel {

using namespace sm90;

constexpr Element kElement = Element::ELEMENT;

/// Over 2^bits neighbouring lanes.
template <typename Join>
__device__ inline float across_lanes(float value, int bits, const Join& join) {
#pragma unroll 1
  for (int bit = 0; bit < bits; ++bit) {
    value = join(value, __shfl_xor_sync(kAllLanes, value, 1 << bit));
  }
  return value;
}

/// The sum of shares[i] * units[i], over this lane and its neighbours. A unit is four features.
template <int Parts>
__device__ inline uint2 mix(const float (&shares)[Parts], const float4 (&units)[Parts], int bits) {
  float sums[4] = {};
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
    const float features[4] = {units[part].x, units[part].y, units[part].z, units[part].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += shares[part] * features[i];
  }
#pragma unroll 1
  for (int bit = 0; bit < bits; ++bit) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, 1 << bit);
  }
  return {pack<kElement>(sums[0], sums[1]), pack<kElement>(sums[2], sums[3])};
}

/// The time goes into waiting for L2, so a thread loads all that it needs at once: `Units` of one
/// row in each of `Parts` parts. If there are more parts, neighbouring lanes share them.
template <int Parts, int Units>
__device__ inline void merge(const Results& results, const Job& job, int block_m, int head_dim) {
  int bits = 0;
  while (Units == 1 && Parts << bits < job.parts) ++bits;
  const int way = lane_index() & ((1 << bits) - 1);
  const u32 row_tasks = head_dim / (4 * Units);
  const u32 tasks = job.tokens * results.pack * row_tasks;
  // Warps are dealt to the blocks in turn, so that a few rows with many parts use many SMs.
  const u32 blocks = job.parts * gridDim.y;
  const u32 block = (job.slot / 2 - job.first_block) * gridDim.y + blockIdx.y;
  wait_for_previous_kernel();

#pragma unroll 1
  for (u32 first = (warp_index() * blocks + block) * kWarpThreads; first < tasks << bits;
       first += blocks * kMergeThreads) {
    const u32 task = (first + lane_index()) >> bits;
    const int row = static_cast<int>(min(task, tasks - 1) / row_tasks);
    const u32 column = task % row_tasks;
    float shares[Parts];
    float4 units[Units][Parts];
    float level = -1e30F;
#pragma unroll
    for (int i = 0; i < Parts; ++i) {
      const int part = way + (i << bits);
      const int index = slot_of(job.first_block, part) * block_m + row;
      const float4* const from =
          reinterpret_cast<const float4*>(results.part_rows) + (index * row_tasks * Units + column);
      shares[i] = part < job.parts ? results.part_weights[index] : minus_infinity();
#pragma unroll
      for (u32 unit = 0; unit < Units; ++unit) {
        const u32 offset = unit * row_tasks;
        units[unit][i] = part < job.parts ? from[offset] : float4{};
      }
    }

#pragma unroll
    for (const float log_weight : shares) level = fmaxf(level, log_weight);
    level = across_lanes(level, bits, [](float a, float b) { return fmaxf(a, b); });
    float weight = 0;
#pragma unroll
    for (float& share : shares) {
      share = exp2f(share - level);
      weight += share;
    }
    const float inverse =
        inverse_or_zero(across_lanes(weight, bits, [](float a, float b) { return a + b; }));
#pragma unroll
    for (float& share : shares) share *= inverse;

    u16* const to =
        static_cast<u16*>(results.out) + results.offset_of(job.first_token, job.head, row);
#pragma unroll
    for (u32 unit = 0; unit < Units; ++unit) {
      const uint2 merged = mix(shares, units[unit], bits);
      if (way == 0 && task < tasks)
        reinterpret_cast<uint2*>(to)[unit * row_tasks + column] = merged;
    }
  }
}

extern "C" __global__ void __launch_bounds__(kMergeThreads, 4)
    wavetune_paged_merge(const __grid_constant__ Results results, const Job* slot_jobs, int block_m,
                         int head_dim) {
  static_assert(kMostBlocks <= 8 * kWarpThreads, "a warp must be able to load all parts at once");
  // The schedule is complete, as the main kernel waited for it before it let this one start.
  const Job job = slot_jobs[blockIdx.x];
  let_next_kernel_start();
  if (job.steps == 0) {
    // One block always waits, so that what follows this kernel follows the main kernel too.
    if (blockIdx.x + blockIdx.y == 0) wait_for_previous_kernel();
  } else if (job.parts == 2) {
    merge<2, 4>(results, job, block_m, head_dim);
  } else if (job.parts <= 4) {
    merge<4, 2>(results, job, block_m, head_dim);
  } else {
    merge<8, 1>(results, job, block_m, head_dim);
  }
}

}  // namespace paged_kernel
