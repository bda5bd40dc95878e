// Reads the pairs of a Routing, and sorts them if they are few.
#pragma once

#include "grouped_gemm/layout.hpp"
#include "sm90/fragment.cuh"

namespace grouped_kernel {

/// -1 for an id that names no expert.
__device__ inline int expert_of(const Routing& routing, int pair) {
  const long long id = routing.wide_ids != 0 ? static_cast<const long long*>(routing.ids)[pair]
                                             : static_cast<const int*>(routing.ids)[pair];
  return id >= 0 && id < routing.experts ? static_cast<int>(id) : -1;
}

/// Not yet widened, so that nothing waits for the load.
__device__ inline unsigned weight_bits(const Routing& routing, int pair) {
  return routing.weight_type == WeightType::fp32
             ? static_cast<const unsigned*>(routing.weights)[pair]
             : static_cast<const sm90::u16*>(routing.weights)[pair];
}

/// Notes a pair's row, which is -1 if it has none, and that row's weight.
__device__ inline void place(const Routing& routing, int pair, int row, unsigned weight_bits) {
  using namespace sm90;
  routing.places[pair] = row;
  if (row < 0) return;
  const auto narrow = static_cast<u16>(weight_bits);
  routing.row_weights[row] = routing.weight_type == WeightType::fp32 ? __uint_as_float(weight_bits)
                             : routing.weight_type == WeightType::bf16
                                 ? widen<Element::bf16>(narrow)
                                 : widen<Element::fp16>(narrow);
}

/// Up to kFewPairs pairs, one for each thread. All blocks come to the same order.
class FewPairs {
 public:
  /// Whole block. `keys` is 16-byte aligned shared memory, with room for kFewPairs.
  __device__ FewPairs(const Routing& routing, unsigned* keys) : keys_(keys), pairs_(routing.pairs) {
    const int thread = static_cast<int>(threadIdx.x);
    weight_bits_ = thread < pairs_ ? weight_bits(routing, thread) : 0;
    const int expert = thread < pairs_ ? expert_of(routing, thread) : -1;
    key_ = expert < 0 ? kNoExpert : expert * kFewPairs + thread;
    if (thread < kFewPairs) keys[thread] = key_;
    __syncthreads();  // All keys are written before they are counted.
  }

  /// -1 if this thread has no pair, or its id names no expert.
  __device__ int own_row() const { return key_ == kNoExpert ? -1 : keys_below(key_); }
  __device__ int end_of(int expert) const { return keys_below((expert + 1) * kFewPairs); }

  /// By one of the blocks. `row` is `own_row()`.
  __device__ void place_own(const Routing& routing, int row) const {
    const int thread = static_cast<int>(threadIdx.x);
    if (thread < pairs_) place(routing, thread, row, weight_bits_);
  }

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
  unsigned weight_bits_;
};

}  // namespace grouped_kernel
