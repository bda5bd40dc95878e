// One curve for all configs, which a few shapes are enough to fit.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "fit/wave_fit.hpp"

namespace wavetune::detail {

/// The wave model's limits, where each coefficient is a product of powers of the config's
/// parameters. Each config lays a shape on the GPU in its own way, so a shape that many configs ran
/// says much about the waves.
class SharedCurve {
 public:
  /// Amounts of log time from elsewhere. The fit finds what share of each holds here.
  using Hints = std::array<double, 3>;
  /// One config on one shape.
  struct Run {
    std::size_t config;
    core::Work<float> work;
    Hints hints{};
  };
  struct Sample {
    Run run;
    double log_us;
    double weight;
  };

  /// For the recording's configs, with one occupancy for each.
  SharedCurve(const Recording& recording, std::vector<Occupancy> occupancies);

  /// Needs a sample. What the samples leave open comes from `start`, a curve for the same configs,
  /// which has more say the better it predicts them.
  void fit(std::span<const Sample> samples, const SharedCurve* start = nullptr);

  [[nodiscard]] bool is_fitted() const { return !weights_.empty(); }
  [[nodiscard]] double log_us(const Run& run) const { return evaluate(run).log_us; }

 private:
  /// One for each term, then one for each hint.
  using Values = std::array<double, core::kTerms + Hints().size()>;
  struct Evaluation {
    double log_us;
    /// By the log of each term's coefficient, and by each hint's share.
    Values slopes;
  };

  [[nodiscard]] Evaluation evaluate(const Run& run) const;
  [[nodiscard]] std::size_t width() const { return features_.front().size(); }
  [[nodiscard]] std::vector<double> even_weights(std::span<const Sample> samples) const;
  void set_weights(std::vector<double> weights);
  [[nodiscard]] double loss(std::span<const Sample> samples, std::span<const double> centre,
                            double ridge) const;
  /// One damped Gauss-Newton step, which may raise the loss.
  void step(std::span<const Sample> samples, std::span<const double> centre, double ridge,
            double damping);

  std::vector<Occupancy> occupancies_;
  /// By config. The first is the same for all.
  std::vector<std::vector<double>> features_;
  /// For each of the values, one for each feature.
  std::vector<double> weights_;
  /// By config: what the weights make of its features.
  std::vector<Values> coefficients_;
};

}  // namespace wavetune::detail
