// Barriers within a warpgroup, a block and a cluster.
#pragma once

#include "sm90/thread.cuh"

namespace sm90 {

/// An mbarrier: a phase ends once all arrivals are in and all announced bytes have landed.
struct Barrier {
  static constexpr int kBytes = 8;
  SharedAddress address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  /// Predicated: after a branch that some lanes skip, the compiler can lose track of which values
  /// are the same in all lanes.
  __device__ void arrive_if(bool wanted) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
            address),
        "r"(wanted ? 1 : 0)
        : "memory");
  }

  __device__ void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Blocks until the phase with this parity has ended.
  __device__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra RETRY; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  __device__ void wait_unless(bool ended, u32 parity) const {
    asm volatile(
        "{ .reg .pred done; setp.ne.u32 done, %2, 0;\n"
        "RETRY: @!done mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra RETRY; }" ::"r"(address),
        "r"(parity), "r"(ended ? 1 : 0)
        : "memory");
  }

  /// Whether the phase with this parity has ended.
  __device__ bool has_ended(u32 parity) const {
    u32 ended = 0;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;\n"
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(address), "r"(parity)
        : "memory");
    return ended != 0;
  }

  /// As `wait`, and also makes what other blocks of the cluster stored visible.
  __device__ void wait_for_cluster(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "RETRY: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra RETRY; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Orders this thread's `Barrier::init` before use by the copy engine and by other blocks.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Joins all threads of the cluster, and orders their shared memory accesses.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// A hardware barrier that opens once `Threads` threads have called `sync` or `arrive`. Number 0
/// belongs to `__syncthreads`, and those below kFirstFreeBarrier to `warpgroup_sync`.
template <int Threads>
struct NamedBarrier {
  int number;

  __device__ void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
};

constexpr int kFirstFreeBarrier = 4;

/// Joins the threads of one of the first three warpgroups.
__device__ inline void warpgroup_sync(int warpgroup) {
  NamedBarrier<kWarpgroupThreads>{warpgroup + 1}.sync();
}

}  // namespace sm90
