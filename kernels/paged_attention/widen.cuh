// One warpgroup widens the pages of an FP8 cache to the queries' type, which holds them exactly.
#pragma once

#include "paged_attention/producer.cuh"

namespace paged_kernel {

constexpr int kWideningWarps = 4;

template <Element Type>
__device__ inline u32 widen_pair(u16 pair) {
  u32 halves = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (Type == Element::fp16) return halves;
  const auto bits = [](u16 half) { return __float_as_uint(widen<Element::fp16>(half)); };
  return __byte_perm(bits(halves), bits(halves >> 16), 0x7632);
}

/// A pass takes 16 rows of a box, and a thread eight features of one row. The stage starts
/// `first_key` into the `keys` that some query sees. Other rows may hold anything, and get zeros.
template <Element Type>
__device__ inline void widen_stage(int from, int to, int first_key, u32 keys) {
  // TMA swizzles the rows that are 128 bytes long. Two that lie four apart then share no bank.
  constexpr bool kSwizzled = HEAD_DIM == kBoxRowBytes;
  constexpr int kPasses = BLOCK_N / 16 * kBoxes;
  constexpr int kAtOnce = kPasses % 4 == 0 ? 4 : kPasses % 3 == 0 ? 3 : 1;
  const u32 unit = threadIdx.x % 8;
  const u32 eighth = threadIdx.x % kWarpgroupThreads / 8;
  const u32 row = kSwizzled ? eighth / 8 * 8 + eighth % 2 * 4 + eighth / 2 % 4 : eighth;
  const u32 swizzle = row % 8 * 16;
  u32 key = first_key + row;
  asm volatile("" : "+r"(key));  // Or the compiler keeps each pass's row in a register.
#pragma unroll
  for (int first = 0; first < kPasses; first += kAtOnce) {
    uint2 narrow[kAtOnce];
#pragma unroll
    for (int pass = first; pass < first + kAtOnce; ++pass) {
      const u32 feature = (first_feature(pass % kBoxes) + unit * 8) ^ (kSwizzled ? swizzle : 0);
      narrow[pass - first] =
          *shared_at<uint2>(from + (pass / kBoxes * 16 + row) * HEAD_DIM + feature);
    }
#pragma unroll
    for (int pass = first; pass < first + kAtOnce; ++pass) {
      const auto [low, high] = key + pass / kBoxes * 16 < keys ? narrow[pass - first] : uint2{};
      const u32 line = pass % kBoxes * BLOCK_N + pass / kBoxes * 16 + row;
      *shared_at<uint4>(to + line * kBoxRowBytes + (unit * 16 ^ swizzle)) = {
          widen_pair<Type>(low), widen_pair<Type>(low >> 16), widen_pair<Type>(high),
          widen_pair<Type>(high >> 16)};
    }
  }
}

/// Whole warpgroup. A step's keys and then its values, which is the order in which they are needed.
template <Element Type>
__device__ inline void widen_pages(const Problem& problem) {
  PageRing narrow = Rings().key_pages;
  KeyRing wide = Rings().keys;
  for_each_job(problem, [&](const Job& job) {
    int first_key = job.top_step * BLOCK_N - job.first_key;
#pragma unroll 1
    for (int steps = job.steps; steps > 0; --steps, first_key -= BLOCK_N) {
#pragma unroll 1
      for (int values = 0; values < 2; ++values) {
        const PageRing from = narrow.later_ring(values);
        const KeyRing to = wide.later_ring(values);
        from.wait_filled();
        to.wait_emptied();
        widen_stage<Type>(kPagesOffset + (values * NUM_STAGES + from.stage()) * kPageStageBytes,
                          kKeysOffset + (values * kWideStages + to.stage()) * kKeyBytes, first_key,
                          job.keys - job.first_key);
        fence_for_copy_engine();
        __syncwarp();  // All lanes have read and written before one of them says so.
        from.release(from.stage());
        to.filled().arrive_if(lane_index() == 0);
      }
      narrow.advance();
      wide.advance();
    }
  });
}

}  // namespace paged_kernel
