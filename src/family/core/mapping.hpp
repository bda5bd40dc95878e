// The paper's mapping from a shape and a tile to G blocks of L loop iterations.
#pragma once

#include <cmath>

#include "family/core/formula.hpp"
#include "family/core/shapes.hpp"

namespace wavetune::detail::core {

struct Formula {
  const Instruction* steps = nullptr;
  std::size_t count = 0;

  std::int64_t operator()(const Custom& shape) const {
    return evaluate(steps, count, shape.values);
  }
};

/// All that the mapping reads of a config.
struct Tile {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::int64_t split_k = 1;
  std::int64_t cluster_m = 1;
  std::int64_t cluster_n = 1;
  /// For a custom family, in place of the above.
  Formula blocks = {};
  Formula loops = {};
  Formula bytes = {};
  /// For attention: the most heads that share a tile.
  std::int64_t pack_heads = 1;
};

/// Of the `group` heads that have the same keys, those in one tile: the largest divisor up to
/// `most`.
inline std::int64_t packed_heads(std::int64_t group, std::int64_t most) {
  if (group <= most) return group;
  while (group % most != 0) --most;
  return most;
}

/// G and L. Either is negative if a custom family's formula has no value.
struct Extent {
  double blocks;
  double loops;
};

inline double tiles(std::int64_t length, std::int64_t tile) {
  const std::int64_t count = length / tile + (length % tile != 0 ? 1 : 0);
  return static_cast<double>(count);
}

inline Extent extent(const Tile& tile, const Gemm& shape) {
  return {tiles(shape.m, tile.m) * tiles(shape.n, tile.n) * static_cast<double>(tile.split_k),
          tiles(shape.k, tile.k * tile.split_k)};
}

inline Extent extent(const Tile& tile, const Grouped& shape) {
  double row_tiles = 0;
  for (std::size_t i = 0; i < shape.count; ++i) row_tiles += tiles(shape.rows[i], tile.m);
  const Extent strip = extent(tile, Gemm{1, shape.n, shape.k});
  return {std::round(row_tiles * shape.weight) * strip.blocks, strip.loops};
}

/// The sum of floor((step * i + start) / divisor) for i below `count`, in logarithmic time: whole
/// multiples of the divisor come out, and the rest is the same sum with the axes exchanged.
inline double floor_sum(double count, double divisor, double step, double start) {
  const double sum =
      count * (count - 1) / 2 * std::floor(step / divisor) + count * std::floor(start / divisor);
  step = std::fmod(step, divisor);
  const double top = step * count + std::fmod(start, divisor);
  if (top < divisor) return sum;
  return sum + floor_sum(std::floor(top / divisor), step, divisor, std::fmod(top, divisor));
}

inline Extent extent(const Tile& tile, const Attention& shape) {
  const std::int64_t pack = packed_heads(shape.heads / shape.kv_heads, tile.pack_heads);
  const std::int64_t tokens = tile.m / pack;
  const std::int64_t packs = shape.heads / pack;
  const double query_tiles = tiles(shape.q_len, tokens);
  double key_tiles = tiles(shape.kv_len, tile.n);
  if (shape.causal != 0 && query_tiles > 1) {
    // The last query tile walks all keys; tile i before it stops at its own last token.
    const auto m = static_cast<double>(tokens);
    const auto n = static_cast<double>(tile.n);
    const auto past = static_cast<double>(shape.kv_len - shape.q_len);
    key_tiles = (key_tiles + floor_sum(query_tiles - 1, n, m, past + m + n - 1)) / query_tiles;
  }
  const auto split = static_cast<double>(tile.split_k);
  return {static_cast<double>(shape.batch) * static_cast<double>(packs) * query_tiles * split,
          key_tiles / split};
}

inline Extent extent(const Tile& tile, const Custom& shape) {
  return {static_cast<double>(tile.blocks(shape)), static_cast<double>(tile.loops(shape))};
}

}  // namespace wavetune::detail::core
