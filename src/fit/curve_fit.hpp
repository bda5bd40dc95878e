// Fits one config's curve.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "select/core/wave_band.hpp"

namespace wavetune::detail {

struct Observation {
  std::size_t trial = 0;
  core::Work<float> work{};
  double log_latency = 0;
  double weight = 1;
};

/// Minimises a robust loss on the log of the latency, less each trial's offset: first over the
/// limits' terms, then over the corrections.
class CurveFit {
 public:
  /// `observations` must not be empty. `least_step_us` is the least that one loop iteration of one
  /// block can take of an SM; it keeps the curve rising where nothing was measured.
  CurveFit(std::vector<Observation> observations, float sms, float resident, double least_step_us);

  /// Damped Gauss-Newton steps from wherever the last call ended.
  void fit_terms(std::span<const double> offsets, int steps);
  void fit_corrections(std::span<const double> offsets);

  [[nodiscard]] const std::vector<Observation>& observations() const { return observations_; }
  /// Log of measured over predicted, for observation `i`.
  [[nodiscard]] double residual(std::size_t i) const;
  /// The weighted sum of the residuals' sizes.
  [[nodiscard]] double misfit() const;

  [[nodiscard]] core::Curve curve() const;

 private:
  using Terms = std::array<double, core::kTerms>;
  using Corrections = std::array<double, core::kCorrections>;

  struct Blend {
    double time_us;
    /// Each limit over time_us.
    std::array<double, core::kLimits> shares;
  };

  [[nodiscard]] core::Waves<float> waves(std::size_t i) const;
  [[nodiscard]] Blend blend(std::size_t i) const;
  [[nodiscard]] Corrections corrections(std::size_t i, const Blend& blend) const;
  void choose_units();
  void step(std::span<const double> offsets, double damping, double length);

  std::vector<Observation> observations_;
  float sms_;
  float resident_;
  std::array<core::Limit, core::kTerms> limit_of_{};
  /// Each observation's terms, in units in which a coefficient of 1 gives about its latency.
  std::vector<Terms> terms_;
  Terms units_{};
  std::vector<double> coefficients_;
  std::vector<double> least_;
  std::vector<double> corrections_;
  bool started_ = false;
};

}  // namespace wavetune::detail
