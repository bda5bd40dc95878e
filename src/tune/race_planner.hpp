// Sampling for the wave model: spends a budget where it changes picks.
#pragma once

#include "tune/forecast.hpp"
#include "tune/shape_source.hpp"

namespace wavetune::detail {

/// Runs every config on a few cheap shapes. From then on a shape is run only by the configs that
/// the curves put near its best, with a margin that narrows as a config becomes known, and by a few
/// others in case the curves are wrong. Every other shape is chosen for a close contest.
class RacePlanner final : public Planner {
 public:
  explicit RacePlanner(const PlanInputs& inputs);

  std::optional<Request> ask(double seconds_left) override;
  bool tell(std::span<const double> latencies_us) override;

 private:
  void refresh_forecast(double seconds_left);
  std::optional<Shape> next_shape();
  /// Nothing if the shape costs more than `allowance_s` even for its front runners.
  std::optional<Request> first_round(Shape shape, double allowance_s);
  /// The leaders of the last request again, if it is cheap to be surer of them.
  [[nodiscard]] std::optional<Request> repeat_of_leaders() const;
  void save_shape();

  const PlanInputs& inputs_;
  ShapeSource source_;
  std::size_t first_shape_count_;
  /// However small the budget, a table needs one shape.
  bool needs_a_shape_ = false;
  std::vector<Shape> survey_;

  std::optional<Forecast> forecast_;
  std::size_t forecast_shapes_ = 0;
  double forecast_cost_s_ = 0;

  Request first_;
  std::vector<double> first_us_;
  std::optional<Request> repeat_;
};

}  // namespace wavetune::detail
