// From accumulators to C. An expert's rows end anywhere, so the stores are masked, not TMA's.
#pragma once

#include "grouped_gemm/config.cuh"
#include "sm90/copy.cuh"

namespace grouped_kernel {

/// Transposes chunks of a tile through shared memory, so that each store covers whole lines.
class RowStore {
 public:
  __device__ RowStore(const Problem& problem, int warp)
      : problem_(problem), warp_(warp), buffers_(kOffset + warp / 4 * 2 * kChunkBytes) {}

  __device__ void store(const Sums& sums, const Tile& tile) {
    // A loop this large may stay rolled despite a pragma, which moves the sums to local memory.
    static_assert(kSlabs <= 2);
    store_slab<0>(sums, tile);
    if constexpr (kSlabs == 2) store_slab<1>(sums, tile);
  }

 private:
  static constexpr int kOffset = kLayout.staging_offset();
  static constexpr int kChunkRows = kLayout.chunk_rows();
  static constexpr int kChunkBytes = kLayout.chunk_bytes();
  static constexpr int kSlabColumns = kSlabRows / kWeightsPerColumn;
  /// 16-byte units in a staged row.
  static constexpr int kRowUnits = kSlabColumns / 8;

  template <int Slab>
  __device__ void store_slab(const Sums& sums, const Tile& tile) {
    const int thread = static_cast<int>(threadIdx.x % kWarpgroupThreads);
    const int own_row = thread / kRowUnits;
    const int own_offset = own_row % kChunkRows * kStagedRowBytes + thread % kRowUnits * 16;
    const int column =
        tile.first_column + (warp_ / 4 * kSlabs + Slab) * kSlabColumns + thread % kRowUnits * 8;
    const int rows_left = column < problem_.n ? tile.rows - own_row : 0;
    u16* const to =
        static_cast<u16*>(problem_.c) + (tile.first_row + own_row) * problem_.ldc + column;
#pragma unroll
    for (int top = 0; top < BLOCK_M; top += kChunkRows) {
      if (top >= tile.rows) break;
      const int buffer = buffers_ + next_ * kChunkBytes;
      next_ ^= 1;
      stage(&sums[Slab].d[top / 2], shared_base() + buffer);
      // This chunk is written before it is read, and the other buffer is read before the next
      // chunk overwrites it.
      warpgroup_sync(warp_ / 4);
#pragma unroll
      for (int row = 0; row < kChunkRows; row += kWarpgroupThreads / kRowUnits) {
        store_if(top + row < rows_left && row + own_row < kChunkRows,
                 to + (top + row) * problem_.ldc,
                 *shared_at<uint4>(buffer + row * kStagedRowBytes + own_offset));
      }
    }
  }

  __device__ void stage(const float* sums, SharedAddress buffer) const {
    const int lane = lane_index();
    const int own_row = kGated ? lane % 16 : lane / 16 * 8 + lane % 8;
    const int unit = kGated ? warp_ % 4 : warp_ % 4 * 2 + lane / 8 % 2;
#pragma unroll
    for (int row = 0; row < kChunkRows; row += 16) {
      const float* d = sums + row / 2;
      const SharedAddress to = buffer + (row + own_row) * kStagedRowBytes + unit * 16;
      if constexpr (kGated) {
        store_fragments<true>(to, pack<kElement>(swiglu(d[0], d[2]), swiglu(d[1], d[3])),
                              pack<kElement>(swiglu(d[4], d[6]), swiglu(d[5], d[7])));
      } else {
        store_fragments<true>(to, {pack<kElement>(d[0], d[1]), pack<kElement>(d[2], d[3]),
                                   pack<kElement>(d[4], d[5]), pack<kElement>(d[6], d[7])});
      }
    }
  }

  const Problem& problem_;
  int warp_;
  int buffers_;
  int next_ = 0;
};

}  // namespace grouped_kernel
