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

__device__ inline void prefetch(const BoxMaps& maps) {
  asm volatile("prefetch.tensormap [%0];\nprefetch.tensormap [%1];" ::"l"(&maps.whole),
               "l"(&maps.edge)
               : "memory");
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

/// As `load_box`, to the same address and barrier in each block whose rank is set in `ranks`.
__device__ inline void multicast_box(SharedAddress to, const TensorMap& map, int row, int column,
                                     Barrier done, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "h"(ranks)
      : "memory");
}

/// Orders this thread's ordinary shared memory writes before the copy engine's reads.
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

__device__ inline float4 load_shared_float4(SharedAddress from) {
  float4 value;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(from)
               : "memory");
  return value;
}

}  // namespace sm90
