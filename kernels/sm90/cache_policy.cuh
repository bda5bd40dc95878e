// Telling L2 what to fetch ahead, and how long to keep what a load reads.
#pragma once

#include "sm90/copy.cuh"

namespace sm90 {

struct CachePolicy {
  u64 bits;

  /// What is read only once is dropped first, so that it does not push out what is read again.
  __device__ static CachePolicy of(bool read_once) {
    u64 once = 0;
    u64 again = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(again));
    return {read_once ? once : again};
  }
};

__device__ inline void load_box(SharedAddress to, const TensorMap& map, const int (&at)[4],
                                Barrier done, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "l"(policy.bits)
      : "memory");
}

__device__ inline void prefetch_box(const TensorMap& map, const int (&at)[3]) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(at[0]), "r"(at[1]), "r"(at[2]));
}

__device__ inline void prefetch_box(const TensorMap& map, const int (&at)[4]) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
}

}  // namespace sm90
