// From accumulators to C. An expert's rows end anywhere, so the stores are masked, not TMA's.
#pragma once

#include "grouped_gemm/ends.cuh"
#include "sm90/copy.cuh"
#include "sm90/quantize.cuh"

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

constexpr int kChunkRows = kLayout.chunk_rows();
constexpr int kChunkBytes = kLayout.chunk_bytes();

/// Where a consumer's two buffers lie.
__device__ inline int staging_of(int warp) { return kStagingOffset + warp / 4 * 2 * kChunkBytes; }

/// The weights of a tile's rows lie in the padding of a consumer's buffers, four to a staged row.
__device__ inline int row_weight_at(int warp, u32 row) {
  static_assert(kStagedRowBytes - kBoxRowBytes == 16 && BLOCK_M <= 4 * 2 * kChunkRows);
  return staging_of(warp) +
         static_cast<int>(row / 4 * kStagedRowBytes + kBoxRowBytes + row % 4 * 4);
}

/// By a whole consumer, before it multiplies the tile.
__device__ inline void fetch_row_weights(const Problem& problem, const Tile& tile, int warp) {
#pragma unroll
  for (int first = 0; first < BLOCK_M; first += kWarpgroupThreads) {
    const int row = first + static_cast<int>(threadIdx.x % kWarpgroupThreads);
    if (row >= tile.rows) break;
    copy_word(shared_base() + row_weight_at(warp, row), problem.row_weights + tile.first_row + row,
              true);
  }
}

/// Transposes chunks of a tile through shared memory, so that each store covers whole lines.
template <Element Type>
class RowStore {
 public:
  /// `next` is the one of the two buffers whose turn it is.
  __device__ RowStore(const Problem& problem, int warp, int& next)
      : problem_(problem), warp_(warp), buffers_(staging_of(warp)), next_(next) {}

  __device__ void store(Sums& sums, const Tile& tile) {
    if (weighs(problem_)) {
      wait_for_pieces();
      warpgroup_sync(warp_ / 4);  // All the rows' weights have landed before any is read.
    }
    if constexpr (kQuantizes) {
      if (problem_.c_scales != nullptr) return store_quantized(sums, tile);
    }
    // A loop this large may stay rolled despite a pragma, which moves the sums to local memory.
    static_assert(kSlabs <= 4);
    store_slab<0>(sums, tile);
    if constexpr (kSlabs > 1) store_slab<1>(sums, tile);
    if constexpr (kSlabs > 2) store_slab<2>(sums, tile);
    if constexpr (kSlabs > 3) store_slab<3>(sums, tile);
  }

 private:
  static constexpr bool kQuantizes = kGated && kFp8 && BLOCK_N == kQuantizingRows;
  static constexpr int kSlabColumns = kSlabRows / kWeightsPerColumn;
  /// 16-byte units in a staged row.
  static constexpr int kRowUnits = kSlabColumns / 8;

  template <int Slab>
  __device__ void store_slab(Sums& sums, const Tile& tile) {
    const int thread = static_cast<int>(threadIdx.x % kWarpgroupThreads);
    const int own_row = thread / kRowUnits;
    const int own_offset = own_row % kChunkRows * kStagedRowBytes + thread % kRowUnits * 16;
    const int column = slab_column(tile, Slab) + thread % kRowUnits * 8;
    const int end_column = min(tile.first_column + problem_.tile_columns, problem_.n);
    const int rows_left = column < end_column ? tile.rows - own_row : 0;
    finish(sums[Slab].d, tile, Slab);
    u16* const to =
        static_cast<u16*>(problem_.c) + (tile.first_row + own_row) * problem_.ldc + column;
#pragma unroll
    for (int top = 0; top < BLOCK_M; top += kChunkRows) {
      if (top >= tile.rows) break;
      const int buffer = buffers_ + next_ * kChunkBytes;
      next_ ^= 1;
      if constexpr (kGated) apply_gate(&sums[Slab].d[top / 2], BLOCK_M - top);
      if (weighs(problem_)) weigh(&sums[Slab].d[top / 2], top);
      stage(&sums[Slab].d[top / 2], BLOCK_M - top, shared_base() + buffer);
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

  /// Each of the two consumers stages half of a row, and then 16 threads quantise it.
  __device__ void store_quantized(Sums& sums, const Tile& tile) {
    constexpr int kThreads = 2 * kWarpgroupThreads;
    const int own_row = static_cast<int>(threadIdx.x) / kBlockLanes;
    const int unit = static_cast<int>(threadIdx.x) % kBlockLanes;
    const int own_offset =
        kStagingOffset + unit / 8 * 2 * kChunkBytes + own_row * kStagedRowBytes + unit % 8 * 16;
    const int column = tile.first_column + unit * 8;
    const int rows_left = column < problem_.n ? tile.rows - own_row : 0;
    finish(sums[0].d, tile, 0);
    finish(sums[kSlabs - 1].d, tile, 1);
    char* const to =
        static_cast<char*>(problem_.c) + (tile.first_row + own_row) * problem_.ldc + column;
    float* const scales = problem_.c_scales + tile.first_row + own_row +
                          tile.first_column / kScaleBlock * problem_.c_block_stride;
#pragma unroll
    for (int top = 0; top < BLOCK_M; top += kChunkRows) {
      if (top >= tile.rows) break;
      const int buffer = next_ * kChunkBytes;
      next_ ^= 1;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        apply_gate(&sums[slab].d[top / 2], BLOCK_M - top);
        stage(&sums[slab].d[top / 2], BLOCK_M - top,
              shared_base() + buffers_ + buffer + slab * kSlabColumns * 2);
      }
      NamedBarrier<kThreads>{kFirstFreeBarrier}.sync();  // As in store_slab.
#pragma unroll
      for (int row = 0; row < kChunkRows; row += kThreads / kBlockLanes) {
        if (top + row >= BLOCK_M) break;
        const bool inside = top + row < rows_left;
        const uint4 staged = *shared_at<uint4>(own_offset + buffer + row * kStagedRowBytes);
        const auto values = EightValues::of<Type>(column < problem_.n ? staged : uint4{});
        const float scale = values.scale_of_block(problem_.powers_of_two != 0);
        store_if(inside, to + (top + row) * problem_.ldc, values.over(scale));
        store_if(inside && unit == 0, scales + top + row, scale);
      }
    }
  }

  __device__ int slab_column(const Tile& tile, int slab) const {
    return tile.first_column + (first_slab(warp_) + slab) * kSlabColumns;
  }

  /// Applies what goes by the row of the weights: the channels' scales, and the bias.
  __device__ void finish(float* sums, const Tile& tile, int slab) const {
    if (kFp8 && problem_.scales.channels != 0) {
      const float* const scales =
          problem_.scales.weights.data + tile.expert * problem_.scales.expert_stride;
      by_row(
          sums, slab_column(tile, slab), [&](int row) { return scales[row]; },
          [](float& sum, float value) { sum *= value; });
    }
    if (problem_.bias == nullptr) return;
    const u16* const bias =
        static_cast<const u16*>(problem_.bias) + 1LL * tile.expert * problem_.n * kWeightsPerColumn;
    by_row(
        sums, slab_column(tile, slab), [&](u32 row) { return widen<Type>(bias[row]); },
        [](float& sum, float value) { sum += value; });
  }

  /// A thread holds two rows of the weights: 8 columns apart, or the gate and up of one column.
  template <typename Load, typename Change>
  __device__ void by_row(float* sums, int first_column, const Load& load,
                         const Change& change) const {
    const int column = first_column + warp_ % 4 * (kSlabColumns / 4) + lane_index() / 4;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int own = kGated ? column : column + 8 * lower;
      const float value = own < problem_.n ? load(weight_row(problem_, own, lower)) : 0.0F;
#pragma unroll
      for (int i = 0; i < BLOCK_M / 4; ++i) change(sums[i / 2 * 4 + lower * 2 + i % 2], value);
    }
  }

  /// For the chunk that starts at row `top`.
  __device__ void weigh(float* sums, int top) const {
#pragma unroll
    for (int row = 0; row < kChunkRows; row += 8) {
      if (top + row >= BLOCK_M) break;
      const float2 weights = *shared_at<float2>(row_weight_at(warp_, lane_index() % 4 * 2) +
                                                (top + row) / 4 * kStagedRowBytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[row / 2 + i] *= i % 2 == 0 ? weights.x : weights.y;
    }
  }

  /// Leaves each result of a chunk in its gate's place. The tile has `rows` from its start.
  __device__ void apply_gate(float* sums, int rows) const {
    const Rounded rounded = kFp8 ? Rounded::products_and_silu : problem_.rounded;
    const bool rounds = rounded != Rounded::nothing;
    const auto each = [&](const auto& function) {
#pragma unroll
      for (int i = 0; i < kChunkRows / 4; ++i) {
        if (4 * i >= rows) break;
        float* const pair = sums + i / 2 * 4 + i % 2;
        const u32 both = pack<Type>(pair[0], pair[2]);
        pair[0] = function(rounds ? widen<Type>(static_cast<u16>(both)) : pair[0],
                           rounds ? widen<Type>(static_cast<u16>(both >> 16)) : pair[2]);
      }
    };
    if (problem_.gate.general != 0) {
      each([&](float g, float u) { return gated(problem_.gate, g, u); });
    } else {
      each([&](float g, float u) {
        const float silu = swiglu(g, 1);
        const float narrow = widen<Type>(static_cast<u16>(pack<Type>(silu, 0)));
        return (rounded == Rounded::products_and_silu ? narrow : silu) * u;
      });
    }
  }

  __device__ void stage(const float* sums, int rows, SharedAddress buffer) const {
    const int lane = lane_index();
    const int own_row = kGated ? lane % 16 : lane / 16 * 8 + lane % 8;
    const int unit = kGated ? warp_ % 4 : warp_ % 4 * 2 + lane / 8 % 2;
#pragma unroll
    for (int row = 0; row < kChunkRows; row += 16) {
      if (row >= rows) break;
      const auto pair = [&](int i) { return pack<Type>(sums[row / 2 + i], sums[row / 2 + i + 1]); };
      const SharedAddress to = buffer + (row + own_row) * kStagedRowBytes + unit * 16;
      if constexpr (kGated) {
        store_fragments<true>(to, pair(0), pair(4));
      } else {
        store_fragments<true>(to, {pair(0), pair(2), pair(4), pair(6)});
      }
    }
  }

  const Problem& problem_;
  int warp_;
  int buffers_;
  int& next_;
};

}  // namespace grouped_kernel
