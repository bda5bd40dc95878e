#include "tune/shape_source.hpp"

#include <algorithm>

namespace wavetune::detail {

ShapeSource::ShapeSource(const PlanInputs& inputs, Workload workload)
    : inputs_(inputs),
      any_tiling_(inputs.subject.family, inputs.subject.configs[inputs.ready.front()]),
      workload_(std::move(workload)),
      // A second run must not draw the first run's shapes again.
      sampler_(inputs.subject.family,
               inputs.options.seed * 1'000'003 + inputs.journal.shape_count(),
               inputs.options.routing_skew) {
  random().shuffle(workload_);
  std::ranges::stable_sort(workload_, std::greater{}, &WeightedShape::weight);
  double total = 0;
  for (const WeightedShape& entry : workload_) cumulative_weights_.push_back(total += entry.weight);
}

Shape ShapeSource::draw() {
  // A little of the rest of the range keeps the table sane on shapes that the user forgot.
  constexpr double kElsewhere = 0.1;
  if (workload_.empty() || random().uniform() < kElsewhere)
    return sampler_.anywhere(ShapeSampler::Widths::often_aligned);
  const auto entry = std::ranges::upper_bound(cumulative_weights_,
                                              random().uniform() * cumulative_weights_.back());
  const Shape& shape = workload_.at(entry - cumulative_weights_.begin()).shape;
  return inputs_.journal.has_shape(shape) ? sampler_.near(shape, ShapeSampler::Vary::load) : shape;
}

double ShapeSource::size_of(const Shape& shape) const {
  return CoreShape::of_shape(inputs_.subject.family, shape).visit([&](const auto& plain) -> double {
    if constexpr (requires { plain.size(); }) {
      return plain.size();
    } else {
      const core::Extent extent = core::extent(any_tiling_.tile(), plain);
      return extent.blocks * extent.loops;
    }
  });
}

bool ShapeSource::worth_measuring(const Shape& shape) const {
  return !inputs_.journal.has_shape(shape) && inputs_.limits.fits(shape) &&
         extent_of(inputs_.subject.family, any_tiling_, shape).blocks > 0;
}

std::optional<Shape> ShapeSource::next() {
  constexpr int kMostDraws = 2000;
  for (int i = 0; i < kMostDraws; ++i) {
    if (Shape shape = draw(); worth_measuring(shape)) return shape;
  }
  return std::nullopt;
}

std::optional<Shape> ShapeSource::next_listed() {
  while (listed_ < workload_.size()) {
    const WeightedShape& entry = workload_[listed_++];
    if (entry.weight > 0 && worth_measuring(entry.shape)) return entry.shape;
  }
  return std::nullopt;
}

}  // namespace wavetune::detail
