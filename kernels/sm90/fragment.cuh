// 16-bit elements, and 8x8 fragments of them: lane i holds row i / 4, columns 2 * (i % 4) and +1.
#pragma once

#include "sm90/thread.cuh"

namespace sm90 {

/// Only a product's operands can be fp8.
enum class Element { bf16, fp16, fp8 };

/// Calls `use<Type>()` with the type of a product's results: its operands', or for FP8 the one that
/// `half` names.
template <Element Operands, typename Use>
__device__ inline void with_result_type(bool half, const Use& use) {
  if constexpr (Operands != Element::fp8) {
    use.template operator()<Operands>();
  } else if (half) {
    use.template operator()<Element::fp16>();
  } else {
    use.template operator()<Element::bf16>();
  }
}

/// Rounds two floats to the nearest elements; `first` takes the lower address.
template <Element Type>
__device__ inline u32 pack(float first, float second) {
  u32 pair = 0;
  if constexpr (Type == Element::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <Element Type>
__device__ inline float widen(u16 bits) {
  if constexpr (Type == Element::bf16) {
    return __uint_as_float(static_cast<u32>(bits) << 16);
  } else {
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
}

__device__ inline float swiglu(float gate, float up) {
  return __fdividef(gate, 1 + __expf(-gate)) * up;
}

__device__ inline u32 transpose_fragment(u32 fragment) {
  u32 transposed = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(fragment));
  return transposed;
}

/// Stores two fragments. Lanes 0 to 7 give the row addresses of `first`, 8 to 15 of `second`.
template <bool Transpose>
__device__ inline void store_fragments(SharedAddress row, u32 first, u32 second) {
  if constexpr (Transpose) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
                 "r"(first), "r"(second)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first),
                 "r"(second)
                 : "memory");
  }
}

/// Stores four fragments, each with its row addresses from the next eight lanes.
template <bool Transpose>
__device__ inline void store_fragments(SharedAddress row, const u32 (&four)[4]) {
  if constexpr (Transpose) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
                 : "memory");
  }
}

}  // namespace sm90
