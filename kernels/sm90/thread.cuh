// Where a thread sits in its warp, warpgroup and cluster.
#pragma once

namespace sm90 {

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

/// A byte address in the shared memory window.
using SharedAddress = u32;

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;

__device__ inline SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }

/// The shuffle tells the compiler that the value is uniform, which keeps descriptors derived from
/// it in uniform registers.
__device__ inline int warp_index() {
  return __shfl_sync(0xffffffffU, static_cast<int>(threadIdx.x / kWarpThreads), 0);
}

/// True in one lane of a converged warp, the same lane every time.
__device__ inline bool elect_one() {
  u32 elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// The address of the same shared variable in block `rank` of this cluster.
__device__ inline SharedAddress in_block(SharedAddress local, int rank) {
  SharedAddress remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(local), "r"(rank));
  return remote;
}

template <int Registers>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace sm90
