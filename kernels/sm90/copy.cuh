// Asynchronous copies: TMA boxes to and from global memory, and stores into other blocks.
#pragma once

#include "sm90/barrier.cuh"

namespace sm90 {

/// The driver's CUtensorMap. Pass it as a `__grid_constant__` kernel parameter.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Two views of one matrix: for boxes of the full size, and for the smaller box that is left over.
struct BoxMaps {
  TensorMap whole;
  TensorMap edge;
};

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void prefetch(const BoxMaps& maps) {
  prefetch(maps.whole);
  prefetch(maps.edge);
}

/// Copies the box at (row, column) to shared memory. Elements outside the tensor arrive as zeros.
__device__ inline void load_box(SharedAddress to, const TensorMap& map, int row, int column,
                                Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address)
      : "memory");
}

/// The same for tensors of more dimensions, with the innermost coordinate first.
template <int Rank>
__device__ inline void load_box(SharedAddress to, const TensorMap& map, const int (&at)[Rank],
                                Barrier done) {
  static_assert(Rank >= 3 && Rank <= 5, "TMA has no such rank");
#define SM90_LOAD_BOX(RANK, COORDINATES, ...)                                    \
  asm volatile("cp.async.bulk.tensor." RANK                                      \
               ".shared::cluster.global.mbarrier::complete_tx::bytes"            \
               " [%0], [%1, {%3, %4, " COORDINATES "}], [%2];" ::"r"(to),        \
               "l"(&map), "r"(done.address), "r"(at[0]), "r"(at[1]), __VA_ARGS__ \
               : "memory")
  if constexpr (Rank == 3) SM90_LOAD_BOX("3d", "%5", "r"(at[2]));
  if constexpr (Rank == 4) SM90_LOAD_BOX("4d", "%5, %6", "r"(at[2]), "r"(at[3]));
  if constexpr (Rank == 5) SM90_LOAD_BOX("5d", "%5, %6, %7", "r"(at[2]), "r"(at[3]), "r"(at[4]));
#undef SM90_LOAD_BOX
}

/// As `load_box`, to the same address and barrier in each block whose rank is set in `ranks`.
__device__ inline void multicast_box(SharedAddress to, const TensorMap& map, int row, int column,
                                     Barrier done, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "h"(ranks)
      : "memory");
}

/// Starts a copy of 16 bytes, or of zeros unless `wanted`. It counts as an ordinary write.
__device__ inline void copy_piece(SharedAddress to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
}

/// The same for 4 bytes.
__device__ inline void copy_word(SharedAddress to, const void* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(wanted ? 4 : 0)
               : "memory");
}

__device__ inline void wait_for_pieces() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Orders ordinary shared memory writes before reads by the copy engine and the tensor cores.
__device__ inline void fence_for_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Copies a box to global memory, as one store group. Elements outside the tensor are dropped.
__device__ inline void store_box(const TensorMap& map, int row, int column, SharedAddress from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(column), "r"(row), "r"(from)
      : "memory");
}

/// Blocks until at most `Pending` of this thread's store groups still read shared memory.
template <int Pending>
__device__ inline void wait_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Stores four floats in block `rank` and counts their bytes on that block's copy of `done`.
__device__ inline void send_to_block(int rank, SharedAddress to, const float* values,
                                     Barrier done) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(in_block(to, rank)),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
      "r"(in_block(done.address, rank))
      : "memory");
}

/// A masked store to global memory, with no branch to come between it and its neighbours.
__device__ inline void store_if(bool wanted, void* to, uint4 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          wanted ? 1 : 0),
      "l"(to), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w));
}

__device__ inline void store_if(bool wanted, void* to, uint2 value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(
                   wanted ? 1 : 0),
               "l"(to), "r"(value.x), "r"(value.y));
}

__device__ inline void store_if(bool wanted, float* to, float value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(wanted ? 1 : 0),
      "l"(to), "f"(value));
}

__device__ inline float4 load_shared_float4(SharedAddress from) {
  float4 value;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(from)
               : "memory");
  return value;
}

}  // namespace sm90
