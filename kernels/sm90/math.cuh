// Functions that take one instruction, or little more.
#pragma once

namespace sm90 {

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000U); }

__device__ inline float log_2(float value) {
  float exponent = 0;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(exponent) : "f"(value));
  return exponent;
}

/// Right to 11 bits.
__device__ inline float fast_tanh(float value) {
  float result = 0;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

__device__ inline float inverse_or_zero(float value) {
  return value == 0 ? 0 : __fdividef(1, value);
}

}  // namespace sm90
