// The wave model's configs laid out side by side, one to a vector lane.
#pragma once

#include "family/core/mapping.hpp"
#include "select/core/wave_terms.hpp"

namespace wavetune::detail::core {

/// One config's model.
struct Curve {
  /// The SMs that it can use, and the blocks that each holds at once.
  float sms;
  float resident;
  float coefficients[kTerms + kCorrections];
};

/// The most configs that one decision scores.
constexpr int kLanes = 32;

/// Band b serves the shapes whose key is above 2^(b - 1) and at most 2^b; the last serves the rest.
inline std::size_t band_of(std::int64_t key, std::size_t bands) {
  const std::size_t band =
      key <= 1
          ? 0
          : 64 - static_cast<std::size_t>(__builtin_clzll(static_cast<std::uint64_t>(key - 1)));
  return band < bands ? band : bands - 1;
}

/// The configs that are worth scoring in one band. Spare lanes repeat the first config.
struct alignas(64) Band {
  using Row = float[kLanes];

  /// Reciprocals of what a cluster of blocks covers of M, of N, and (in one iteration) of K.
  Row per_m = {};
  Row per_n = {};
  Row per_k = {};
  Row cluster_blocks = {};
  Row m = {};
  Row m_over_n = {};
  Row per_sm = {};
  Row resident = {};
  Row per_slot = {};
  /// The ceil_offset of each reciprocal.
  Row m_offset = {};
  Row n_offset = {};
  Row k_offset = {};
  Row sm_offset = {};
  Row slot_offset = {};
  Row coefficients[kTerms + kCorrections] = {};

  /// The distinct values of per_m, and which is each lane's: a histogram is read once for each.
  Row heights = {};
  int height_of[kLanes] = {};
  int height_count = 0;

  /// For attention: each lane's Tile::pack_heads, whether any is above 1, and whether they vary.
  int pack_heads[kLanes] = {};
  bool packs_heads = false;
  bool packs_differ = false;

  int lanes = 0;
  int configs[kLanes] = {};
  const Tile* tiles[kLanes] = {};

  /// `tile` must outlive the band.
  constexpr void add(int config, const Tile& tile, const Curve& curve) {
    const float height = 1 / static_cast<float>(tile.m * tile.cluster_m);
    int index = 0;
    while (index < height_count && heights[index] != height) ++index;
    if (index == height_count) heights[height_count++] = height;

    for (int lane = lanes; lane < (lanes == 0 ? kLanes : lanes + 1); ++lane) {
      per_m[lane] = height;
      per_n[lane] = 1 / static_cast<float>(tile.n * tile.cluster_n);
      per_k[lane] = 1 / static_cast<float>(tile.k * tile.split_k);
      cluster_blocks[lane] = static_cast<float>(tile.cluster_m * tile.cluster_n * tile.split_k);
      m[lane] = static_cast<float>(tile.m);
      pack_heads[lane] = static_cast<int>(tile.pack_heads);
      m_over_n[lane] = per_n[lane] / height;
      per_sm[lane] = 1 / curve.sms;
      resident[lane] = curve.resident;
      per_slot[lane] = 1 / (curve.sms * curve.resident);
      m_offset[lane] = ceil_offset(per_m[lane]);
      n_offset[lane] = ceil_offset(per_n[lane]);
      k_offset[lane] = ceil_offset(per_k[lane]);
      sm_offset[lane] = ceil_offset(per_sm[lane]);
      slot_offset[lane] = ceil_offset(per_slot[lane]);
      for (int i = 0; i < kTerms + kCorrections; ++i) coefficients[i][lane] = curve.coefficients[i];
      height_of[lane] = index;
      configs[lane] = config;
      tiles[lane] = &tile;
    }
    packs_heads = packs_heads || tile.pack_heads > 1;
    packs_differ = packs_differ || tile.pack_heads != pack_heads[0];
    ++lanes;
  }
};

/// `row` must be aligned like a Band.
template <typename V>
[[gnu::always_inline]] inline V load(const float* row, int lane) {
  return *reinterpret_cast<const V*>(row + lane);
}

/// A shape's demands on a band: at(lane) gives the work of the lanes from there on.
template <typename V, typename ShapeType>
struct Demand;

/// The model takes every element for two bytes; its coefficients absorb any other size.
constexpr float kMegabytesPerElement = 2e-6F;

/// About one over a shape's time in microseconds.
[[gnu::always_inline]] inline float scale_for(float size) { return 1 / (1 + size * 1e-8F); }

template <typename V>
[[gnu::always_inline]] inline Work<V> product_work(const Band& band, int lane, V row_tiles, float m,
                                                   float n, float k, float weight_matrices) {
  const V loops = ceil_times(splat<V>(k), load<V>(band.per_k, lane), load<V>(band.k_offset, lane));
  return {row_tiles *
              (ceil_times(splat<V>(n), load<V>(band.per_n, lane), load<V>(band.n_offset, lane)) *
               load<V>(band.cluster_blocks, lane)),
          loops, loops, m * load<V>(band.per_m, lane) / row_tiles,
          splat<V>((m * (k + n) + weight_matrices * n * k) * kMegabytesPerElement)};
}

template <typename V>
struct Demand<V, Gemm> {
  static constexpr bool kUneven = false;
  static constexpr bool defined = true;
  const Band& band;
  float m, n, k, scale;

  Demand(const Band& lanes, const Gemm& shape)
      : band(lanes),
        m(at_least_one(shape.m)),
        n(static_cast<float>(shape.n)),
        k(static_cast<float>(shape.k)),
        scale(scale_for(shape.size())) {}

  [[gnu::always_inline]] Work<V> at(int lane) const {
    const V row_tiles =
        ceil_times(splat<V>(m), load<V>(band.per_m, lane), load<V>(band.m_offset, lane));
    return product_work(band, lane, row_tiles, m, n, k, 1);
  }
};

template <typename V>
struct Demand<V, Grouped> {
  static constexpr bool kUneven = false;
  static constexpr bool defined = true;
  const Band& band;
  const Grouped& shape;
  float scale;
  alignas(Band) Band::Row row_tiles;

  Demand(const Band& lanes, const Grouped& grouped)
      : band(lanes), shape(grouped), scale(scale_for(grouped.size())) {
    Band::Row by_height;
    for (int h = 0; h < band.height_count; ++h) {
      // Summed as integers, so that the order, which the vector width sets, does not matter.
      std::uint32_t sum = 0;
      const float per_m = band.heights[h];
      for (std::size_t i = 0; i < shape.count; ++i) {
        sum += static_cast<std::uint32_t>(
            static_cast<std::int32_t>((static_cast<float>(shape.rows[i]) - 0.5F) * per_m + 1));
      }
      const float weighted = static_cast<float>(sum) * shape.weight + 0.5F;
      by_height[h] = at_least_one(static_cast<std::int64_t>(weighted));
    }
    for (int lane = 0; lane < kLanes; ++lane) row_tiles[lane] = by_height[band.height_of[lane]];
  }

  [[gnu::always_inline]] Work<V> at(int lane) const {
    return product_work(band, lane, load<V>(row_tiles, lane), at_least_one(shape.total),
                        static_cast<float>(shape.n), static_cast<float>(shape.k), shape.active);
  }
};

template <typename V>
struct Demand<V, Attention> {
  static constexpr bool kUneven = true;
  static constexpr bool defined = true;
  const Band& band;
  float heads, queries, keys, causal, megabytes, scale;
  /// If the band packs heads: those in each lane's tile.
  alignas(Band) Band::Row packed;

  Demand(const Band& lanes, const Attention& shape)
      : band(lanes),
        heads(at_least_one(shape.batch) * static_cast<float>(shape.heads)),
        queries(at_least_one(shape.q_len)),
        keys(at_least_one(shape.kv_len)),
        causal(static_cast<float>(shape.causal)),
        megabytes((heads * queries +
                   at_least_one(shape.batch) * static_cast<float>(shape.kv_heads) * keys) *
                  (static_cast<float>(shape.head_dim) * 2 * kMegabytesPerElement)),
        scale(scale_for(shape.size())) {
    if (!band.packs_heads) return;
    const std::int64_t group = shape.heads / shape.kv_heads;
    const auto pack = [&](int lane) {
      return static_cast<float>(packed_heads(group, band.pack_heads[lane]));
    };
    const float first = pack(0);
    for (float& heads_in_tile : packed) heads_in_tile = first;
    if (!band.packs_differ) return;
    for (int lane = 1; lane < band.lanes; ++lane) packed[lane] = pack(lane);
  }

  [[gnu::always_inline]] Work<V> at(int lane) const {
    const V per_row = load<V>(band.per_m, lane);
    V per_token = per_row;
    V tokens_over_n = load<V>(band.m_over_n, lane);
    V packs = splat<V>(heads);
    V rows = splat<V>(queries);
    if (band.packs_heads) {
      const V pack = load<V>(packed, lane);
      const V tokens = ceil_times(load<V>(band.m, lane) + 1.0F, 1.0F / pack) - 1.0F;
      per_token = 1.0F / tokens;
      tokens_over_n = tokens * load<V>(band.per_n, lane);
      packs = packs / pack;
      rows = rows * pack;
    }
    const V per_split = load<V>(band.per_k, lane);
    const V query_tiles = ceil_times(splat<V>(queries), per_token);
    const V per_tile = 1.0F / query_tiles;
    const V longest = ceil_times(splat<V>(keys), load<V>(band.per_n, lane));
    // The key tiles that the mask saves the mean query tile, not rounded to whole tiles.
    const V masked =
        causal * (1.0F - per_tile) * (queries * per_token - 0.5F * query_tiles) * tokens_over_n;
    return {packs * query_tiles * load<V>(band.cluster_blocks, lane),
            greater(longest - masked, splat<V>(1)) * per_split, longest * per_split,
            rows * per_row * per_tile, splat<V>(megabytes)};
  }
};

template <typename V>
struct Demand<V, Custom> {
  static constexpr bool kUneven = false;
  bool defined = true;
  float scale;
  alignas(Band) Band::Row blocks, loops, megabytes;

  Demand(const Band& band, const Custom& shape) {
    for (int lane = 0; lane < band.lanes; ++lane) {
      const Tile& tile = *band.tiles[lane];
      const std::int64_t values[] = {tile.blocks(shape), tile.loops(shape), tile.bytes(shape)};
      blocks[lane] = at_least_one(values[0]);
      loops[lane] = at_least_one(values[1]);
      megabytes[lane] = static_cast<float>(values[2]) * 1e-6F;
      defined = defined && (values[0] | values[1] | values[2]) >= 0 &&
                blocks[lane] * loops[lane] <= kLargestSize;
    }
    for (int lane = band.lanes; lane < kLanes; ++lane) {
      blocks[lane] = blocks[0];
      loops[lane] = loops[0];
      megabytes[lane] = megabytes[0];
    }
    scale = 1 / (1 + blocks[0] * loops[0] * 1e-3F + megabytes[0]);
  }

  [[gnu::always_inline]] Work<V> at(int lane) const {
    const V length = load<V>(loops, lane);
    return {load<V>(blocks, lane), length, length, splat<V>(1), load<V>(megabytes, lane)};
  }
};

}  // namespace wavetune::detail::core
