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

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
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

/// Joins the threads of one warpgroup. Hardware barrier 0 is left to `__syncthreads`.
__device__ inline void warpgroup_sync(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(warpgroup + 1), "n"(kWarpgroupThreads) : "memory");
}

}  // namespace sm90
