// What NVRTC declares by itself, so that clang-tidy can read the kernels without the CUDA toolkit.
#pragma once

// NOLINTBEGIN
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

#include <__clang_cuda_builtin_vars.h>

struct float2 {
  float x, y;
};
struct int2 {
  int x, y;
};
struct uint2 {
  unsigned x, y;
};
struct uint4 {
  unsigned x, y, z, w;
};
struct float4 {
  float x, y, z, w;
};

template <typename T>
__device__ T min(T, T);
template <typename T>
__device__ T max(T, T);
template <typename T>
__device__ T __ldg(const T*);
template <typename T>
__device__ T __ldcg(const T*);
template <typename T>
__device__ T __ldcs(const T*);
template <typename T>
__device__ T atomicMin(T*, T);
template <typename T>
__device__ T __shfl_sync(unsigned, T, int);
template <typename T>
__device__ T __shfl_up_sync(unsigned, T, int);
template <typename T>
__device__ T __shfl_xor_sync(unsigned, T, int);
__device__ void* memcpy(void*, const void*, unsigned long);
__device__ int atomicAdd(int*, int);
__device__ unsigned __reduce_add_sync(unsigned, unsigned);
__device__ unsigned __reduce_max_sync(unsigned, unsigned);
__device__ unsigned __byte_perm(unsigned, unsigned, unsigned);
__device__ unsigned __ballot_sync(unsigned, bool);
__device__ int __all_sync(unsigned, bool);
__device__ int __any_sync(unsigned, bool);
__device__ void __syncwarp();
__device__ void __threadfence();
__device__ void __threadfence_system();
__device__ int __ffs(int);
__device__ int __popc(unsigned);
__device__ float exp2f(float);
__device__ float __expf(float);
__device__ float __fdividef(float, float);
__device__ float fmaxf(float, float);
__device__ float fminf(float, float);
__device__ float copysignf(float, float);
__device__ float fmaf(float, float, float);
__device__ unsigned long __cvta_generic_to_shared(const void*);
__device__ float __int_as_float(int);
__device__ float __uint_as_float(unsigned);
__device__ unsigned __float_as_uint(float);
__device__ void __nanosleep(unsigned);
__device__ float __logf(float);
__device__ float __cosf(float);
__device__ float sqrtf(float);
__device__ float fabsf(float);
__device__ double fabs(double);
// NOLINTEND
