// What the measurements so far say about every config on a new shape.
#pragma once

#include <optional>

#include "select/predictor.hpp"
#include "tune/planner.hpp"

namespace wavetune::detail {

/// Vectors are in the order of the inputs's ready configs.
class Forecast {
 public:
  explicit Forecast(const PlanInputs& inputs);

  /// A config that has not run yet has the prior's time, and without a prior 0.
  [[nodiscard]] std::vector<double> times_us(const Shape& shape) const;
  /// The shapes that each config has been tried on.
  [[nodiscard]] const std::vector<std::size_t>& tries() const { return tries_; }

 private:
  void fill_from_prior(const Shape& shape, std::vector<double>& times_us) const;

  std::vector<std::size_t> tries_;
  /// Where each of the predictor's configs stands among the ready ones.
  std::vector<std::size_t> positions_;
  std::optional<Predictor> predictor_;
  std::optional<Selector> prior_;
  /// Each ready config among those of the prior.
  std::vector<std::optional<std::size_t>> in_prior_;
};

/// The least of the times that are not 0; 0 if there is none.
double least_known(std::span<const double> times_us);

}  // namespace wavetune::detail
