// Where a thread sits in its warp, warpgroup and cluster.
#pragma once

namespace sm90 {

/// The compiler's, such as 1208 for CUDA 12.8.
constexpr int kCudaVersion = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__;

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

/// A byte address in the shared memory window.
using SharedAddress = u32;

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr u32 kAllLanes = 0xffffffffU;

__device__ inline SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

/// The object that lies `offset` bytes into the block's dynamic shared memory.
template <typename T>
__device__ inline T* shared_at(int offset) {
  extern __shared__ __align__(1024) unsigned char shared_memory[];
  return reinterpret_cast<T*>(shared_memory + offset);
}

__device__ inline SharedAddress shared_base() { return shared_address(shared_at<char>(0)); }

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }

/// The shuffle tells the compiler that the value is uniform, which keeps descriptors derived from
/// it in uniform registers.
__device__ inline int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpThreads), 0);
}

/// 0 unless wanted. Predicated: after a branch that some lanes skip, the compiler can lose track of
/// which values are the same in all lanes.
__device__ inline u32 load_shared_if(bool wanted, SharedAddress from) {
  u32 word = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.shared.u32 %0, [%2]; }"
               : "+r"(word)
               : "r"(wanted ? 1 : 0), "r"(from)
               : "memory");
  return word;
}

/// The sum of `value` over this lane and those before it.
__device__ inline u32 running_sum(u32 value) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const u32 before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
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

/// These move the registers of a producer warpgroup, but for those `Kept`, to two or three consumer
/// warpgroups.
template <int Consumers, int Kept = Consumers == 3 ? 32 : 40>
__device__ inline void shrink_producer() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Kept));
}

template <int Consumers, int Kept = Consumers == 3 ? 32 : 40>
__device__ inline void grow_consumer() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((512 - Kept) / Consumers / 8 * 8));
}

}  // namespace sm90
