// Which tiles, and which part of K, a block works on.
#pragma once

#include "gemm/config.cuh"

namespace gemm_kernel {

/// Clusters take units in turn. Units run down a band of M, then across N, so that the blocks in
/// flight share a few strips of A and B in L2.
class Schedule {
 public:
  __device__ explicit Schedule(const Problem& problem)
      : problem_(problem), unit_(blockIdx.x / kClusterBlocks) {}

  __device__ static int rank() { return static_cast<int>(blockIdx.x % kClusterBlocks); }
  __device__ static int rank_m() { return rank() % CLUSTER_M; }
  __device__ static int rank_n() { return rank() / CLUSTER_M % CLUSTER_N; }

  __device__ bool has_tile() const {
    return unit_ < static_cast<u32>(problem_.units_m * problem_.units_n);
  }

  __device__ bool has_next_tile() const {
    return unit_ + gridDim.x / kClusterBlocks <
           static_cast<u32>(problem_.units_m * problem_.units_n);
  }

  __device__ void advance() { unit_ += gridDim.x / kClusterBlocks; }

  __device__ Origin origin() const {
    const u32 band_units = problem_.band * problem_.units_n;
    const u32 band = unit_ / band_units;
    const u32 within = unit_ - band * band_units;
    const u32 first = band * problem_.band;
    const u32 height = min(static_cast<u32>(problem_.band), problem_.units_m - first);
    const u32 across = within / height;
    const int unit_m = static_cast<int>(first + within - across * height);
    // Odd bands run backwards and so begin on the strips of B that are still in L2.
    const int unit_n = static_cast<int>(band % 2 == 0 ? across : problem_.units_n - 1 - across);
    return {(unit_m * CLUSTER_M + rank_m()) * BLOCK_M, (unit_n * CLUSTER_N + rank_n()) * BLOCK_N};
  }

  __device__ int first_step() const { return step_of_part(SPLIT_K == 1 ? 0 : rank()); }
  __device__ int end_step() const { return step_of_part(SPLIT_K == 1 ? 1 : rank() + 1); }

 private:
  static constexpr int kClusterBlocks = kLayout.cluster_blocks();

  /// Each part gets a step even if K is too short for that: boxes past K arrive as zeros.
  __device__ int step_of_part(u32 part) const {
    const u32 steps = (static_cast<u32>(problem_.k) + BLOCK_K - 1) / BLOCK_K;
    return static_cast<int>(max(steps, static_cast<u32>(SPLIT_K)) * part / SPLIT_K);
  }

  const Problem& problem_;
  u32 unit_;
};

}  // namespace gemm_kernel
