// Telling L2 what to fetch ahead, and how long to keep what a load reads.
#pragma once

#include "sm90/copy.cuh"

namespace sm90 {

// The innermost coordinate comes first. An instruction names as many of the five as it takes.
#define SM90_AT "r"(at[0]), "r"(at[1]), "r"(at[2 % Rank]), "r"(at[3 % Rank]), "r"(at[4 % Rank])
#define SM90_FOR_RANK(INSTRUCTION)                                \
  static_assert(Rank >= 2 && Rank <= 5, "TMA has no such rank");  \
  if constexpr (Rank == 2) INSTRUCTION("2d", "{%0, %1}");         \
  if constexpr (Rank == 3) INSTRUCTION("3d", "{%0, %1, %2}");     \
  if constexpr (Rank == 4) INSTRUCTION("4d", "{%0, %1, %2, %3}"); \
  if constexpr (Rank == 5) INSTRUCTION("5d", "{%0, %1, %2, %3, %4}");

/// Asks L2 to drop the box first, so that it does not push out what is read again.
template <int Rank>
__device__ inline void load_box_once(SharedAddress to, const TensorMap& map, const int (&at)[Rank],
                                     Barrier done) {
  u64 policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define SM90_LOAD(RANK, AT)                                                          \
  asm volatile("cp.async.bulk.tensor." RANK                                          \
               ".shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint" \
               " [%5], [%6, " AT "], [%7], %8;" ::SM90_AT,                           \
               "r"(to), "l"(&map), "r"(done.address), "l"(policy)                    \
               : "memory")
  SM90_FOR_RANK(SM90_LOAD)
#undef SM90_LOAD
}

/// A box that is read again gets no hint: even that for the usual policy costs a large product a
/// quarter of its speed.
template <int Rank>
__device__ inline void load_box(SharedAddress to, const TensorMap& map, const int (&at)[Rank],
                                Barrier done, bool read_once) {
  if (read_once) {
    load_box_once(to, map, at, done);
  } else if constexpr (Rank == 2) {
    load_box(to, map, at[1], at[0], done);
  } else {
    load_box(to, map, at, done);
  }
}

template <int Rank>
__device__ inline void prefetch_box(const TensorMap& map, const int (&at)[Rank]) {
#define SM90_PREFETCH(RANK, AT)                                                            \
  asm volatile("cp.async.bulk.prefetch.tensor." RANK ".L2.global [%5, " AT "];" ::SM90_AT, \
               "l"(&map))
  SM90_FOR_RANK(SM90_PREFETCH)
#undef SM90_PREFETCH
}

#undef SM90_FOR_RANK
#undef SM90_AT

}  // namespace sm90
