// Shapes for the tuner to measure: like those in use, within the memory limit, and new.
#pragma once

#include <optional>

#include "family/sampler.hpp"
#include "family/tiling.hpp"
#include "tune/planner.hpp"
#include "wavetune/workload.hpp"

namespace wavetune::detail {

class ShapeSource {
 public:
  /// With a workload, most shapes are its own or near them; without, they cover the family's
  /// ranges.
  ShapeSource(const PlanInputs& inputs, Workload workload);

  /// A shape that is not empty and that the journal lacks. Nothing if many draws find none.
  std::optional<Shape> next();

  /// The next of the workload's own shapes that can be measured and has not been, the heaviest
  /// first.
  std::optional<Shape> next_listed();

  /// Orders shapes by their cost before anything is measured.
  [[nodiscard]] double size_of(const Shape& shape) const;

  Random& random() { return sampler_.random(); }

 private:
  Shape draw();
  [[nodiscard]] bool worth_measuring(const Shape& shape) const;

  const PlanInputs& inputs_;
  Tiling any_tiling_;
  Workload workload_;
  std::vector<double> cumulative_weights_;
  ShapeSampler sampler_;
  std::size_t listed_ = 0;
};

}  // namespace wavetune::detail
