// From a job's sums to the output, or to the slot of a part.
#pragma once

#include "paged_attention/config.cuh"
#include "sm90/copy.cuh"
#include "sm90/math.cuh"

namespace paged_kernel {

/// Among the four lanes of a row, word i of lane j becomes word j of lane i.
__device__ inline void transpose_words(u32 (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    const bool high = (lane_index() & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const u32 received = __shfl_xor_sync(kAllLanes, high ? words[i] : words[i + bit], bit);
      words[i] = high ? received : words[i];
      words[i + bit] = high ? words[i + bit] : received;
    }
  }
}

/// Where a column of the sums is in a row of the results.
__device__ constexpr int feature_of(int column) {
  return first_feature(column / kBoxK) + column % kBoxK;
}

/// In fp32, so that a tile that is cut is rounded no more often than a whole one.
__device__ inline void store_part(const Output& sums, int half, float factor, bool wanted,
                                  float* row) {
  row += lane_index() % 4 * 2LL;
#pragma unroll
  for (int column = 0; column < HEAD_DIM; column += 8) {
    const float* const pair = &sums.d[column / 2 + half * 2];
    store_if(wanted, row + feature_of(column),
             uint2{__float_as_uint(pair[0] * factor), __float_as_uint(pair[1] * factor)});
  }
}

/// Shuffles make each store 16 bytes wide, which leaves all shared memory to the stages.
template <Element Type>
__device__ inline void store_rows(const Output& sums, const RowState (&rows)[2],
                                  const Problem& problem, Destination to, int warp) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (warp * 16 + half * 8 >= to.rows) return;
    const int row = row_of(warp, half);
    const float weight = rows[half].total_weight();
    const float inverse = inverse_or_zero(weight) * cache_scale(problem.v_scale);
    if (to.slot != kWhole) {
      const int index = to.slot * BLOCK_M + row;
      store_part(sums, half, inverse, row < to.rows, problem.part_rows + index * 1LL * HEAD_DIM);
      // All four lanes store the same value, and a slot has room for rows that are not in use.
      problem.part_weights[index] = rows[half].level + log_2(weight);
      continue;
    }
    u16* first = static_cast<u16*>(problem.out) + problem.offset_of(to.first_token, to.head, row);
    first += lane_index() % 4 * 8LL;
#pragma unroll
    for (int column = 0; column < HEAD_DIM; column += 32) {
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const pair = &sums.d[column / 2 + i * 4 + half * 2];
        words[i] = pack<Type>(pair[0] * inverse, pair[1] * inverse);
      }
      transpose_words(words);
      store_if(row < to.rows, first + feature_of(column), {words[0], words[1], words[2], words[3]});
    }
  }
}

}  // namespace paged_kernel
