// The paper's sparse sampling.
#pragma once

#include <map>
#include <set>

#include "fit/bilinear_fit.hpp"
#include "tune/shape_source.hpp"

namespace wavetune::detail {

/// Sieves random shapes. One is measured if, for some macro config, it is the first at its aspect,
/// wave, interval and loop anchor. It is run by all macro configs that did not lose clearly on like
/// grids, as far as its share of the time allows. So a plan that ends early is thinner everywhere.
class AnchorPlanner final : public Planner {
 public:
  explicit AnchorPlanner(const PlanInputs& inputs);

  std::optional<Request> ask(double seconds_left) override;
  bool tell(std::span<const double> latencies_us) override;

 private:
  /// The octaves of the aspect and of G, and every other octave of L.
  using Region = std::array<int, 3>;
  /// The aspect, the interval counted through all waves, and the loop anchor.
  using Cell = std::array<std::size_t, 3>;
  struct Grid {
    Region region;
    Cell cell;
    /// The loop iterations of the busiest SM.
    double steps;
  };
  /// How a macro config did in a region.
  struct Standing {
    int tries = 0;
    double least_slowdown = kSkipped;
    double step_us = 0;
  };
  struct Macro : MacroConfig {
    std::map<Region, Standing> standings;
    std::set<Cell> sampled;
  };

  [[nodiscard]] Grid grid_of(const Macro& macro, const CoreShape& shape) const;
  /// `latencies_us` has one entry for each of the subject's configs.
  void learn(const Shape& shape, std::span<const double> latencies_us);
  /// None if the shape adds nothing, or if its likeliest winners alone would take far too long.
  [[nodiscard]] std::vector<std::size_t> runners(const Shape& shape, double allowance_s) const;

  const PlanInputs& inputs_;
  std::vector<double> anchors_;
  ShapeSource source_;
  std::vector<Macro> macros_;
  /// The first shapes, smallest last: all configs run those.
  std::vector<Shape> opening_;
  std::size_t told_ = 0;
  Request request_;
};

}  // namespace wavetune::detail
