// From accumulators to C: channel scales, bias, and the direct and staged stores.
#pragma once

#include "gemm/config.cuh"
#include "sm90/copy.cuh"

namespace gemm_kernel {

/// The tile row at which slab `slab` of consumer warp `warp` starts.
__device__ inline int warp_row(int warp, int slab) {
  return ((kPingPong ? 0 : warp / 4 * kSlabs) + slab) * kSlabRows + warp % 4 * 16;
}

template <Element Type>
__device__ inline void add_bias(Sums& sums, const Problem& problem, Origin origin, int warp) {
  const u16* bias = static_cast<const u16*>(problem.bias) + origin.n;
  const int columns_left = problem.n - origin.n;
  if constexpr (kSwap) {
#pragma unroll
    for (int half = 0; half < 2 * kSlabs; ++half) {
      const int n = warp_row(warp, half / 2) + half % 2 * 8 + lane_index() / 4;
      const float value = n < columns_left ? widen<Type>(bias[n]) : 0.0F;
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i) {
        sums[half / 2].d[i / 2 * 4 + half % 2 * 2 + i % 2] += value;
      }
    }
  } else {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      const int n = j * 8 + lane_index() % 4 * 2;
      const u32 pair = n < columns_left ? *reinterpret_cast<const u32*>(bias + n) : 0;
#pragma unroll
      for (int i = 0; i < 4 * kSlabs; ++i) {
        sums[i / 4].d[4 * j + i % 4] += widen<Type>(static_cast<u16>(pair >> i % 2 * 16));
      }
    }
  }
}

__device__ inline void scale_channels(Sums& sums, const Problem& problem, Origin origin, int warp) {
  const float* const scales = problem.scales.weights.data + origin.n;
  const int columns_left = problem.n - origin.n;
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int n = kSwap ? warp_row(warp, slab) + i / 2 % 2 * 8 + lane_index() / 4
                          : i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      sums[slab].d[i] *= n < columns_left ? scales[n] : 0;
    }
  }
}

/// Writes one warp's 16 x 8 piece, whose corner is (row, column) of the tile.
template <Element Type>
__device__ inline void store_piece(const float* piece, const Problem& problem, Origin origin,
                                   int row, int column) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    u32 fragment = pack<Type>(piece[2 * half], piece[2 * half + 1]);
    if constexpr (kSwap) fragment = transpose_fragment(fragment);
    const int m = origin.m + (kSwap ? column : row + half * 8) + lane_index() / 4;
    const int n = origin.n + (kSwap ? row + half * 8 : column) + lane_index() % 4 * 2;
    if (m < problem.m && n < problem.n) {
      *reinterpret_cast<u32*>(static_cast<u16*>(problem.c) + m * problem.ldc + n) = fragment;
    }
  }
}

template <Element Type>
__device__ inline void store_direct(const Sums& sums, const Problem& problem, Origin origin,
                                    int warp) {
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    if (warp_row(warp, slab) >= kRows) return;
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      store_piece<Type>(&sums[slab].d[4 * j], problem, origin, warp_row(warp, slab), 8 * j);
    }
  }
}

/// Sends chunks of up to 64 x 64 elements through a ring of shared buffers to TMA, which drains
/// them while the next tile is multiplied.
class StagedStore {
 public:
  __device__ StagedStore(SharedAddress region, const BoxMaps& maps, int warp)
      : buffers_(region + warp / 4 * kBuffers * kChunkBytes), maps_(maps), warp_(warp) {}

  template <Element Type>
  __device__ void store(const Sums& sums, Origin origin) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int column = 0; column < kColumns; column += kChunkColumns) {
        store_chunk<Type>(sums[slab], origin, warp_row(warp_ / 4 * 4, slab), column);
      }
    }
  }

  /// Keeps shared memory alive until the last store has read it.
  __device__ void finish() const {
    if (is_leader()) wait_store_reads<0>();
  }

 private:
  static constexpr int kBuffers = STORE_BUFFERS > 0 ? STORE_BUFFERS : 1;
  static constexpr int kChunkBytes = kLayout.chunk_bytes();

  __device__ static bool is_leader() { return threadIdx.x % kWarpgroupThreads == 0; }

  /// Where this lane's row of piece `j` goes. Rows of 128 bytes are swizzled, as the tensor maps
  /// expect; the narrower rows of an unswapped tail are not.
  __device__ int offset_of_piece(int j, int width) const {
    const int lane = lane_index() % 16;
    const int row = kSwap ? j * 8 + lane % 8 : warp_ % 4 * 16 + lane;
    const int unit = kSwap ? warp_ % 4 * 2 + lane / 8 : j;
    if (kSwap || width == kChunkColumns) return row * 128 + (unit ^ (lane % 8)) * 16;
    return row * width * 2 + unit * 16;
  }

  template <Element Type>
  __device__ void store_chunk(const Accumulator<kColumns>& slab, Origin origin, int row,
                              int column) {
    const int width = min(kChunkColumns, kColumns - column);
    const SharedAddress buffer = buffers_ + next_ * kChunkBytes;
    next_ = next_ + 1 == kBuffers ? 0 : next_ + 1;

    if (is_leader()) wait_store_reads<kBuffers - 1>();
    warpgroup_sync(warp_ / 4);  // The buffer's last store has read it before anyone overwrites it.
#pragma unroll
    for (int j = 0; j < kChunkColumns / 8; ++j) {
      if (j * 8 >= width) break;
      const float* piece = &slab.d[column / 2 + 4 * j];
      store_fragments<kSwap>(buffer + offset_of_piece(j, width), pack<Type>(piece[0], piece[1]),
                             pack<Type>(piece[2], piece[3]));
    }
    fence_for_copy_engine();
    warpgroup_sync(warp_ / 4);  // All four warps have written before the store starts.
    if (is_leader()) {
      store_box(width == kChunkColumns ? maps_.whole : maps_.edge,
                origin.m + (kSwap ? column : row), origin.n + (kSwap ? row : column), buffer);
    }
  }

  SharedAddress buffers_;
  const BoxMaps& maps_;
  int warp_;
  int next_ = 0;
};

}  // namespace gemm_kernel
