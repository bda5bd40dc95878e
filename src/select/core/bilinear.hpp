// The paper's two-stage retrieval.
#pragma once

#include <type_traits>

#include "family/core/mapping.hpp"

namespace wavetune::detail::core {

/// T = alpha G L + beta G + gamma L + delta.
struct Plane {
  double alpha, beta, gamma, delta;

  double at(Extent extent) const {
    return (alpha * extent.loops + beta) * extent.blocks + gamma * extent.loops + delta;
  }
};

/// One macro config's two tables, for grids of one aspect.
struct Macro {
  Tile tile;
  std::size_t waves;
  /// One for each wave from 1, then one for all later waves.
  const Plane* planes;
  /// The best config by wave, then by loop anchor.
  const int* micro;
  /// A plane can fall below zero far from its samples.
  double least_us;
  /// The rows that it was fitted for. It is weighed elsewhere only if no other is nearer.
  Range rows;
  /// If not 0, G counts whole clusters, and a wave is this many. Else it is a block on each SM.
  double clusters;

  std::int64_t distance(std::int64_t to) const {
    return to < rows.min ? rows.min - to : to > rows.max ? to - rows.max : 0;
  }
};

struct Bilinear {
  const Macro* macros;
  std::size_t macro_count;
  const double* anchors;
  std::size_t anchor_count;
  int sms;
};

/// The rows that read the same weights, or the same keys and values. They set a grid's aspect.
template <typename ShapeType>
std::int64_t rows_of(const ShapeType& shape) {
  auto rows = static_cast<double>(shape.key());
  if constexpr (std::is_same_v<ShapeType, Attention>) {
    rows = rows * static_cast<double>(shape.heads) / static_cast<double>(shape.kv_heads);
  }
  return rows < kMostRows ? static_cast<std::int64_t>(rows) : kMostRows;
}

template <typename ShapeType>
Extent extent(const Macro& macro, const ShapeType& shape) {
  Tile tile = macro.tile;
  if (macro.clusters > 0) {
    tile.m *= tile.cluster_m;
    tile.n *= tile.cluster_n;
  }
  return extent(tile, shape);
}

inline std::size_t nearest_anchor(const double* anchors, std::size_t count, double loops) {
  std::size_t nearest = 0;
  for (std::size_t i = 1; i < count; ++i) {
    if (std::fabs(anchors[i] - loops) < std::fabs(anchors[nearest] - loops)) nearest = i;
  }
  return nearest;
}

/// From 0, and at most `most`.
inline std::size_t wave_index(double blocks, double sms, std::size_t most) {
  const double index = std::ceil(blocks / sms) - 1;
  return index < 0 ? 0 : index > static_cast<double>(most) ? most : static_cast<std::size_t>(index);
}

/// Stage I's prediction for one macro config, with stage II's micro config.
inline Choice predict(const Bilinear& model, const Macro& macro, Extent extent) {
  const std::size_t wave =
      wave_index(extent.blocks, macro.clusters > 0 ? macro.clusters : model.sms, macro.waves);
  const std::size_t row = wave < macro.waves ? wave : macro.waves - 1;
  const std::size_t anchor = nearest_anchor(model.anchors, model.anchor_count, extent.loops);
  return {macro.micro[row * model.anchor_count + anchor],
          static_cast<float>(std::fmax(macro.planes[wave].at(extent), macro.least_us))};
}

inline std::int64_t least_distance(const Bilinear& model, std::int64_t rows) {
  std::int64_t least = INT64_MAX;
  for (std::size_t i = 0; i < model.macro_count && least > 0; ++i) {
    if (model.macros[i].distance(rows) < least) least = model.macros[i].distance(rows);
  }
  return least;
}

template <typename ShapeType>
Choice decide(const Bilinear& model, const ShapeType& shape) {
  const std::int64_t rows = rows_of(shape);
  const std::int64_t nearest = least_distance(model, rows);
  Choice best{-1, 0};
  for (std::size_t i = 0; i < model.macro_count; ++i) {
    if (model.macros[i].distance(rows) > nearest) continue;
    const Extent work = extent(model.macros[i], shape);
    if (work.blocks < 0 || work.loops < 0) return {-1, 0};
    const Choice choice = predict(model, model.macros[i], work);
    if (best.config < 0 || choice.predicted_us < best.predicted_us) best = choice;
  }
  return best;
}

}  // namespace wavetune::detail::core
