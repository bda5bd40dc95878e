#include "family/sampler.hpp"

#include <algorithm>
#include <numeric>

#include "family/core_shape.hpp"

namespace wavetune::detail {
namespace {

/// The multiple that is nearest `value` within the range.
std::int64_t snapped(double value, const Dimension& range) {
  const std::int64_t least = ceil_div(range.min, range.multiple);
  const std::int64_t most = range.max / range.multiple;
  const double steps = std::min(std::round(value / static_cast<double>(range.multiple)), 0x1p62);
  return std::clamp(static_cast<std::int64_t>(steps), least, std::max(least, most)) *
         range.multiple;
}

}  // namespace

ShapeSampler::ShapeSampler(Family family, std::uint64_t seed, std::optional<double> routing_skew)
    : family_(std::move(family)), random_(seed), routing_skew_(routing_skew) {}

Shape ShapeSampler::anywhere(Widths widths) {
  constexpr double kAlignedShare = 0.6;
  const FamilyDescriptor& descriptor = descriptor_of(family_);
  Shape point;
  for (Dimension range : family_.dimensions) {
    const bool is_width = descriptor.dimensions.empty()
                              ? !point.empty()
                              : descriptor.rule(point.size()).role == Role::width;
    const bool may_align =
        is_width && range.multiple < kFullAlignment && range.max - range.min > 256;
    if (widths == Widths::often_aligned && may_align && random_.uniform() < kAlignedShare) {
      range.multiple = std::lcm(range.multiple, kFullAlignment);
    }
    // Half a step beyond each end, so that rounding does not starve the ends.
    const double half_step = static_cast<double>(range.multiple) / 2;
    const double low = std::max(static_cast<double>(range.min) - half_step, half_step / 2);
    point.push_back(
        snapped(random_.log_uniform(low, static_cast<double>(range.max) + half_step), range));
  }
  if (const auto& pair = descriptor_of(family_).often_equal; pair && random_.uniform() < 0.3) {
    point[pair->first] =
        snapped(static_cast<double>(point[pair->second]), family_.dimensions[pair->first]);
  }
  return shape_at(std::move(point));
}

Shape ShapeSampler::near(ShapeView shape, Vary vary) {
  const FamilyDescriptor& descriptor = descriptor_of(family_);
  const Point centre = point_of(family_, shape);
  Point point = centre;
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (vary == Vary::load && descriptor.rule(i).role != Role::load) continue;
    Dimension range = family_.dimensions[i];
    range.min = std::min(range.min, centre[i]);
    range.max = std::max(range.max, centre[i]);
    point[i] = snapped(static_cast<double>(centre[i]) * std::exp(0.4 * random_.normal()), range);
  }
  if (const auto& pair = descriptor.often_equal;
      pair && centre[pair->first] == centre[pair->second]) {
    point[pair->second] = std::max(point[pair->first], family_.dimensions[pair->second].min);
  }
  Shape varied = shape_at(std::move(point));
  return CoreShape::of_shape(family_, varied).valid() ? varied : Shape(shape.begin(), shape.end());
}

Shape ShapeSampler::shape_at(Point point) {
  descriptor_of(family_).mend(point);
  if (descriptor_of(family_).list_column.empty()) return point;
  Shape shape = route(point[0], point[1]);
  shape.insert(shape.end(), point.begin() + 2, point.end());
  return shape;
}

Shape ShapeSampler::route(std::int64_t experts, std::int64_t rows) {
  const double skew = routing_skew_ ? *routing_skew_ : random_.log_uniform(0.1, 1.0);
  std::vector<double> cumulative(experts);
  double total = 0;
  for (double& sum : cumulative) sum = total += std::exp(skew * random_.normal());

  // Most rows are shared out by popularity; the last few per expert are drawn, which adds the
  // scatter that matters when rows are few.
  const std::int64_t drawn = std::min(rows, 4 * experts);
  Shape counts(experts);
  std::int64_t dealt = 0;
  for (std::int64_t e = 0; e < experts; ++e) {
    counts[e] = std::llround(static_cast<double>(rows - drawn) * cumulative[e] / total) - dealt;
    dealt += counts[e];
  }
  for (std::int64_t i = 0; i < drawn; ++i) {
    ++counts[std::ranges::lower_bound(cumulative, random_.uniform() * total) - cumulative.begin()];
  }
  return counts;
}

}  // namespace wavetune::detail
