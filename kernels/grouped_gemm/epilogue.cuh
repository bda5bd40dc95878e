// From accumulators to C. An expert's rows end anywhere, so the stores are masked, not TMA's.
#pragma once

#include "grouped_gemm/config.cuh"
#include "sm90/copy.cuh"

namespace grouped_kernel {

/// See Gate. The comparisons keep a NaN.
__device__ inline float gated(const Gate& gate, float g, float u) {
  g = g > gate.limit ? gate.limit : g;
  u = fabsf(u) > gate.limit ? copysignf(gate.limit, u) : u;
  const float square = fminf(g * g, Gate::kLargestSquare);
  float slope = gate.terms[Gate::kTerms - 1];
#pragma unroll
  for (int i = Gate::kTerms - 2; i >= 0; --i) slope = slope * square + gate.terms[i];
  return __fdividef(g, 1 + __expf(-g * slope)) * (u + gate.up_shift);
}

/// Transposes chunks of a tile through shared memory, so that each store covers whole lines.
class RowStore {
 public:
  __device__ RowStore(const Problem& problem, int warp)
      : problem_(problem), warp_(warp), buffers_(kOffset + warp / 4 * 2 * kChunkBytes) {}

  __device__ void store(Sums& sums, const Tile& tile) {
    // A loop this large may stay rolled despite a pragma, which moves the sums to local memory.
    static_assert(kSlabs <= 4);
    store_slab<0>(sums, tile);
    if constexpr (kSlabs > 1) store_slab<1>(sums, tile);
    if constexpr (kSlabs > 2) store_slab<2>(sums, tile);
    if constexpr (kSlabs > 3) store_slab<3>(sums, tile);
  }

 private:
  static constexpr int kOffset = kLayout.staging_offset();
  static constexpr int kChunkRows = kLayout.chunk_rows();
  static constexpr int kChunkBytes = kLayout.chunk_bytes();
  static constexpr int kSlabColumns = kSlabRows / kWeightsPerColumn;
  /// 16-byte units in a staged row.
  static constexpr int kRowUnits = kSlabColumns / 8;

  template <int Slab>
  __device__ void store_slab(Sums& sums, const Tile& tile) {
    const int thread = static_cast<int>(threadIdx.x % kWarpgroupThreads);
    const int own_row = thread / kRowUnits;
    const int own_offset = own_row % kChunkRows * kStagedRowBytes + thread % kRowUnits * 16;
    const int slab_column = tile.first_column + (first_slab(warp_) + Slab) * kSlabColumns;
    const int column = slab_column + thread % kRowUnits * 8;
    const int end_column = min(tile.first_column + problem_.tile_columns, problem_.n);
    const int rows_left = column < end_column ? tile.rows - own_row : 0;
    if (problem_.bias != nullptr) add_bias(sums[Slab].d, tile.expert, slab_column);
    u16* const to =
        static_cast<u16*>(problem_.c) + (tile.first_row + own_row) * problem_.ldc + column;
#pragma unroll
    for (int top = 0; top < BLOCK_M; top += kChunkRows) {
      if (top >= tile.rows) break;
      const int buffer = buffers_ + next_ * kChunkBytes;
      next_ ^= 1;
      if constexpr (kGated) apply_gate(&sums[Slab].d[top / 2]);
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

  /// A thread holds two rows of the weights: 8 columns apart, or the gate and up of one column.
  __device__ void add_bias(float* sums, int expert, int slab_column) const {
    const int n = problem_.n;
    const int column = slab_column + warp_ % 4 * (kSlabColumns / 4) + lane_index() / 4;
    const u16* const bias =
        static_cast<const u16*>(problem_.bias) + 1LL * expert * n * kWeightsPerColumn;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = kGated ? column : column + 8 * half;
      const u32 row = !kGated                     ? own
                      : problem_.interleaved != 0 ? 2U * own + half
                                                  : own + 1U * half * n;
      const float value = own < n ? widen<kElement>(bias[row]) : 0.0F;
#pragma unroll
      for (int i = 0; i < BLOCK_M / 4; ++i) sums[i / 2 * 4 + half * 2 + i % 2] += value;
    }
  }

  /// Leaves each result of a chunk in its gate's place.
  __device__ void apply_gate(float* sums) const {
    const auto each = [&](const auto& function) {
#pragma unroll
      for (int i = 0; i < kChunkRows / 4; ++i) {
        float* const pair = sums + i / 2 * 4 + i % 2;
        pair[0] = function(pair[0], pair[2]);
      }
    };
    if (problem_.gate.general != 0) {
      each([&](float g, float u) { return gated(problem_.gate, g, u); });
    } else {
      each([](float g, float u) { return swiglu(g, u); });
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
        store_fragments<true>(to, pack<kElement>(d[0], d[1]), pack<kElement>(d[4], d[5]));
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
