// Split-K without a workspace: the blocks of a cluster add their sums through shared memory.
#pragma once

#include "gemm/epilogue.cuh"

namespace gemm_kernel {

static_assert(SPLIT_K == 1 || kCudaVersion >= 1201, "split-K needs NVRTC 12.1 or newer");

/// Pieces of the tile are dealt to the blocks in turn. Each block sends away the pieces that it
/// does not own, then adds up its own in rank order, so the result has the same bits on every run.
class SplitReduction {
 public:
  __device__ SplitReduction(SharedAddress inbox, Barrier arrived, int rank)
      : inbox_(inbox), arrived_(arrived), rank_(rank) {}

  /// Called by one thread, before the cluster barrier.
  __device__ void init() const { arrived_.init(1); }

  /// Called by one thread, after the block's barrier. Pieces may land before it.
  __device__ void expect_pieces() const {
    constexpr int kPieces = kLayout.pieces();
    arrived_.arrive_expecting((kPieces - rank_ + SPLIT_K - 1) / SPLIT_K * (SPLIT_K - 1) *
                              kPieceBytes);
  }

  template <Element Type>
  __device__ void reduce_and_store(const Sums& sums, const Problem& problem, Origin origin,
                                   int warp) const {
#pragma unroll
    for (int i = 0; i < kWarpPieces; ++i) {
      const u32 piece = i * kConsumerWarps + rotated(warp, i);
      const int owner = static_cast<int>(piece % SPLIT_K);
      if (owner != rank_) send_to_block(owner, slot(piece, rank_), values(sums, i), arrived_);
    }
    arrived_.wait_for_cluster(0);  // The other blocks' pieces have landed before they are read.
#pragma unroll
    for (int i = 0; i < kWarpPieces; ++i) {
      const u32 piece = i * kConsumerWarps + rotated(warp, i);
      if (static_cast<int>(piece % SPLIT_K) != rank_) continue;
      float total[4] = {};
#pragma unroll
      for (int sender = 0; sender < SPLIT_K; ++sender) {
        const float* own = values(sums, i);
        const float4 part = sender == rank_ ? float4{own[0], own[1], own[2], own[3]}
                                            : load_shared_float4(slot(piece, sender));
        total[0] += part.x;
        total[1] += part.y;
        total[2] += part.z;
        total[3] += part.w;
      }
      store_piece<Type>(total, problem, origin, warp_row(warp, i / kSlabPieces),
                        i % kSlabPieces * 8);
    }
  }

 private:
  static constexpr int kSlabPieces = kColumns / 8;
  static constexpr int kWarpPieces = kSlabs * kSlabPieces;

  /// Without the rotation a power-of-two split would give all pieces of a warp to one block, and
  /// leave most warps of each block idle while a few add.
  __device__ static u32 rotated(u32 warp, int i) {
    return kConsumerWarps % SPLIT_K == 0 ? (warp + i) % kConsumerWarps : warp;
  }

  __device__ static const float* values(const Sums& sums, int i) {
    return &sums[i / kSlabPieces].d[i % kSlabPieces * 4];
  }

  /// This lane's 16 bytes of what `sender` contributes to `piece`, in the owner's inbox.
  __device__ SharedAddress slot(u32 piece, int sender) const {
    const int other = sender - (sender > static_cast<int>(piece % SPLIT_K) ? 1 : 0);
    return inbox_ + (piece / SPLIT_K * (SPLIT_K - 1) + other) * kPieceBytes + lane_index() * 16;
  }

  SharedAddress inbox_;
  Barrier arrived_;
  int rank_;
};

}  // namespace gemm_kernel
