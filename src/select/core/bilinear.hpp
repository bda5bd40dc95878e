// The paper's two-stage retrieval.
#pragma once

#include "family/core/mapping.hpp"

namespace wavetune::detail::core {

/// T = alpha G L + beta G + gamma L + delta.
struct Plane {
  double alpha, beta, gamma, delta;

  double at(Extent extent) const {
    return (alpha * extent.loops + beta) * extent.blocks + gamma * extent.loops + delta;
  }
};

/// One macro config's two tables.
struct Macro {
  Tile tile;
  std::size_t waves;
  /// One for each wave from 1, then one for all later waves.
  const Plane* planes;
  /// The best config by wave, then by loop anchor.
  const int* micro;
  /// A plane can fall below zero far from its samples.
  double least_us;
};

struct Bilinear {
  const Macro* macros;
  std::size_t macro_count;
  const double* anchors;
  std::size_t anchor_count;
  int sms;
};

inline std::size_t nearest_anchor(const double* anchors, std::size_t count, double loops) {
  std::size_t nearest = 0;
  for (std::size_t i = 1; i < count; ++i) {
    if (std::fabs(anchors[i] - loops) < std::fabs(anchors[nearest] - loops)) nearest = i;
  }
  return nearest;
}

/// From 0, and at most `most`.
inline std::size_t wave_index(double blocks, int sms, std::size_t most) {
  const double index = std::ceil(blocks / sms) - 1;
  return index < 0 ? 0 : index > static_cast<double>(most) ? most : static_cast<std::size_t>(index);
}

/// Stage I's prediction for one macro config, with stage II's micro config.
inline Choice predict(const Bilinear& model, const Macro& macro, Extent extent) {
  const std::size_t wave = wave_index(extent.blocks, model.sms, macro.waves);
  const std::size_t row = wave < macro.waves ? wave : macro.waves - 1;
  const std::size_t anchor = nearest_anchor(model.anchors, model.anchor_count, extent.loops);
  return {macro.micro[row * model.anchor_count + anchor],
          static_cast<float>(std::fmax(macro.planes[wave].at(extent), macro.least_us))};
}

template <typename ShapeType>
Choice decide(const Bilinear& model, const ShapeType& shape) {
  Choice best{-1, 0};
  for (std::size_t i = 0; i < model.macro_count; ++i) {
    const Extent work = extent(model.macros[i].tile, shape);
    if (work.blocks < 0 || work.loops < 0) return {-1, 0};
    const Choice choice = predict(model, model.macros[i], work);
    if (i == 0 || choice.predicted_us < best.predicted_us) best = choice;
  }
  return best;
}

}  // namespace wavetune::detail::core
