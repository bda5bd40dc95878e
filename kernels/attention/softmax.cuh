// The running softmax of the two rows that a thread has a part of.
#pragma once

#include "attention/config.cuh"

namespace attention_kernel {

__device__ inline float power_of_2(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

/// A row's weights so far are 2^(score - level), and add up to `weight` over its four threads.
struct RowState {
  /// Finite, so that a row that has seen no key gives zeros and never NaN.
  float level = -1e30F;
  float weight = 0;

  __device__ float total_weight() const {
    const float pair = weight + __shfl_xor_sync(kAllLanes, weight, 1);
    return pair + __shfl_xor_sync(kAllLanes, pair, 2);
  }
};

/// Where the i-th score of row `half` is in an accumulator.
__device__ constexpr int element_of(int half, int i) { return i / 2 * 4 + half * 2 + i % 2; }

/// Hides the keys after `last_seen`.
__device__ inline void mask(Scores& scores, int half, int last_seen) {
  const int limit = last_seen - lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < BLOCK_N / 4; ++i) {
    if (i / 2 * 8 + i % 2 > limit) scores.d[element_of(half, i)] = __uint_as_float(0xff800000U);
  }
}

/// With this much, most steps need not rescale.
constexpr float kSlack = 6;

/// Turns a row's scores into weights. Returns the factor for the row's sums so far. The level moves
/// only when a weight would pass 2^slack.
__device__ inline float weigh(Scores& scores, int half, RowState& row, float scale,
                              float slack = kSlack) {
  // In two chains each, as one would wait on its own latency.
  float tops[2] = {scores.d[element_of(half, 0)], scores.d[element_of(half, 1)]};
#pragma unroll
  for (int i = 2; i < BLOCK_N / 4; ++i) {
    tops[i % 2] = fmaxf(tops[i % 2], scores.d[element_of(half, i)]);
  }
  float top = fmaxf(tops[0], tops[1]);
  top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
  top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2)) * scale;

  const float level = top > row.level + slack ? top : row.level;
  const float factor = power_of_2(row.level - level);
  float weights[2] = {row.weight * factor, 0};
#pragma unroll
  for (int i = 0; i < BLOCK_N / 4; ++i) {
    float& score = scores.d[element_of(half, i)];
    score = power_of_2(fmaf(score, scale, -level));
    weights[i % 2] += score;
  }
  row = {level, weights[0] + weights[1]};
  return factor;
}

}  // namespace attention_kernel
