// Reads the ids of a Routing, and sorts them if they are few.
#pragma once

#include "grouped_gemm/layout.hpp"

namespace grouped_kernel {

/// -1 for an id that names no expert.
__device__ inline int expert_of(const Routing& routing, int pair) {
  const long long id = routing.wide_ids != 0 ? static_cast<const long long*>(routing.ids)[pair]
                                             : static_cast<const int*>(routing.ids)[pair];
  return id >= 0 && id < routing.experts ? static_cast<int>(id) : -1;
}

/// Up to kFewPairs pairs, one for each thread. All blocks come to the same order.
class FewPairs {
 public:
  /// Whole block. `keys` is 16-byte aligned shared memory, with room for kFewPairs.
  __device__ FewPairs(const Routing& routing, unsigned* keys) : keys_(keys), pairs_(routing.pairs) {
    const int thread = static_cast<int>(threadIdx.x);
    const int expert = thread < pairs_ ? expert_of(routing, thread) : -1;
    key_ = expert < 0 ? kNoExpert : expert * kFewPairs + thread;
    if (thread < kFewPairs) keys[thread] = key_;
    __syncthreads();  // All keys are written before they are counted.
  }

  /// -1 if this thread has no pair, or its id names no expert.
  __device__ int own_row() const { return key_ == kNoExpert ? -1 : keys_below(key_); }
  __device__ int end_of(int expert) const { return keys_below((expert + 1) * kFewPairs); }

 private:
  static constexpr unsigned kNoExpert = ~0U;

  __device__ int keys_below(unsigned bound) const {
    int count = 0;
    for (int i = 0; i < pairs_; i += 4) {
      const uint4 four = *reinterpret_cast<const uint4*>(keys_ + i);
      count += (four.x < bound) + (four.y < bound) + (four.z < bound) + (four.w < bound);
    }
    return count;
  }

  const unsigned* keys_;
  int pairs_;
  unsigned key_;
};

}  // namespace grouped_kernel
