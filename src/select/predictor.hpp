// The wave model's work and prediction for each of any number of configs.
#pragma once

#include <span>
#include <vector>

#include "family/tiling.hpp"
#include "select/core/wave_band.hpp"

namespace wavetune::detail {

class Predictor {
 public:
  /// One curve for each tiling.
  Predictor(Family family, std::vector<Tiling> tilings, std::span<const core::Curve> curves);
  /// For `work` alone.
  Predictor(Family family, const std::vector<Tiling>& tilings);

  /// One for each config. These take a valid shape, and throw InputError if a custom family's
  /// formula has no value for it.
  [[nodiscard]] std::vector<core::Work<float>> work(ShapeView shape) const;
  [[nodiscard]] std::vector<float> predict_us(ShapeView shape) const;

 private:
  template <typename Visit>
  void for_each_config(ShapeView shape, const Visit& visit) const;

  Family family_;
  std::vector<Tiling> tilings_;
  std::vector<core::Band> bands_;
};

}  // namespace wavetune::detail
