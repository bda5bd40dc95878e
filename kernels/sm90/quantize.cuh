// From 16-bit activations to e4m3, eight elements in each thread.
#pragma once

#include "sm90/fragment.cuh"

namespace sm90 {

constexpr float kLargestFp8 = 448;
/// The threads that hold one block of a row.
constexpr int kBlockLanes = 16;

class EightValues {
 public:
  template <Element Type>
  __device__ static EightValues of(uint4 bits) {
    const u32 words[] = {bits.x, bits.y, bits.z, bits.w};
    EightValues eight;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      eight.values_[i] = widen<Type>(static_cast<u16>(words[i / 2] >> i % 2 * 16));
    }
    return eight;
  }

  __device__ float largest() const {
    float most = 0;
#pragma unroll
    for (const float value : values_) most = fmaxf(most, fabsf(value));
    return most;
  }

  /// Whole warp. The floor keeps a block of zeros from having a scale of 0.
  __device__ float scale_of_block(bool power_of_two) const {
    float most = fmaxf(largest(), 1e-10F);
#pragma unroll
    for (int distance = 1; distance < kBlockLanes; distance *= 2) {
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, distance));
    }
    return rounded_up(quotient(most, kLargestFp8, 1 / kLargestFp8), power_of_two);
  }

  __device__ static float scale_of_row(float largest, bool power_of_two) {
    return rounded_up(fmaxf(largest / kLargestFp8, 1 / (kLargestFp8 * 512)), power_of_two);
  }

  __device__ uint2 over(float scale) const {
    const float inverse = __fdividef(1, scale);
    u16 pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
          : "=h"(pairs[i])
          : "f"(quotient(values_[2 * i + 1], scale, inverse)),
            "f"(quotient(values_[2 * i], scale, inverse)));
    }
    return {pairs[0] | u32{pairs[1]} << 16, pairs[2] | u32{pairs[3]} << 16};
  }

 private:
  /// One correction gives what a division would, at a fraction of its cost.
  __device__ static float quotient(float value, float divisor, float inverse) {
    const float first = value * inverse;
    return fmaf(fmaf(-first, divisor, value), inverse, first);
  }

  __device__ static float rounded_up(float scale, bool power_of_two) {
    constexpr u32 kFraction = 0x7fffff;
    return power_of_two ? __uint_as_float((__float_as_uint(scale) + kFraction) & ~kFraction)
                        : scale;
  }

  float values_[8];
};

}  // namespace sm90
