// Where each expert's rows end, and for a few tokens the whole routing, in shared memory.
#pragma once

#include "grouped_gemm/config.cuh"
#include "grouped_gemm/routing.cuh"
#include "sm90/barrier.cuh"

namespace grouped_kernel {

constexpr int kEndsOffset = kLayout.ends_offset();
constexpr int kStagingOffset = kLayout.staging_offset();
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;

__device__ inline int* shared_ends() { return shared_at<int>(kEndsOffset); }

__device__ inline bool sorts(const Problem& problem) {
  return (gathers(problem) || (kGated && quantizes(problem))) && problem.routing.tokens == nullptr;
}

/// Each row's token. A block that sorts has few enough experts to keep them behind the ends.
__device__ inline int* tokens_of_rows(const Problem& problem) {
  return sorts(problem) ? shared_ends() + kMostExperts - kFewPairs : problem.routing.tokens;
}

/// By the consumers. Whatever `ends` holds, nothing outside the matrices is then touched. It is
/// read past L1, as the kernel that wrote it may still be running.
__device__ inline void copy_ends(const Problem& problem) {
  constexpr int kEach = (kMostExperts + kConsumerThreads - 1) / kConsumerThreads;
  const volatile int* const from = problem.ends;
  int ends[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int expert = static_cast<int>(threadIdx.x) + i * kConsumerThreads;
    ends[i] = from != nullptr && expert < problem.experts ? int{from[expert]} : problem.rows;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int expert = static_cast<int>(threadIdx.x) + i * kConsumerThreads;
    if (expert < kMostExperts) shared_ends()[expert] = max(min(ends[i], problem.rows), 0);
  }
}

/// Whole block.
__device__ inline void sort_pairs(const Problem& problem) {
  const Routing& routing = problem.routing;
  const int thread = static_cast<int>(threadIdx.x);
  const FewPairs pairs(routing, shared_at<u32>(kStagingOffset));
  const int row = pairs.own_row();
  if (row >= 0) tokens_of_rows(problem)[row] = thread / routing.top_k;
  if (blockIdx.x == 0) pairs.place_own(routing, row);
  for (int own = thread; own < routing.experts; own += static_cast<int>(blockDim.x)) {
    const int end = pairs.end_of(own);
    shared_ends()[own] = end;
    if (blockIdx.x == 0) routing.ends[own] = end;
  }
  // The kernels that follow read these as soon as they start.
  if (blockIdx.x == 0) __threadfence();
}

}  // namespace grouped_kernel
