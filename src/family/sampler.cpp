#include "family/sampler.hpp"

#include <algorithm>
#include <array>

#include "family/tiling.hpp"

namespace wavetune::detail {
namespace {

using Kind = Family::Kind;

/// The multiple that is nearest `value` within the range.
std::int64_t snapped(double value, const Dimension& range) {
  const std::int64_t least = ceil_div(range.min, range.multiple);
  const std::int64_t most = range.max / range.multiple;
  const double steps = std::min(std::round(value / static_cast<double>(range.multiple)), 0x1p62);
  return std::clamp(static_cast<std::int64_t>(steps), least, std::max(least, most)) *
         range.multiple;
}

// Positions in an attention shape.
constexpr std::size_t kHeads = 1;
constexpr std::size_t kKvHeads = 2;
constexpr std::size_t kQueries = 3;
constexpr std::size_t kKeys = 4;
constexpr std::size_t kCausal = 6;

}  // namespace

ShapeSampler::ShapeSampler(Family family, std::uint64_t seed, std::optional<double> routing_skew)
    : family_(std::move(family)), random_(seed), routing_skew_(routing_skew) {}

Shape ShapeSampler::anywhere() {
  Shape point;
  for (const Dimension& range : family_.dimensions) {
    // Half a step beyond each end, so that rounding does not starve the ends.
    const double half_step = static_cast<double>(range.multiple) / 2;
    const double low = std::max(static_cast<double>(range.min) - half_step, half_step / 2);
    point.push_back(
        snapped(random_.log_uniform(low, static_cast<double>(range.max) + half_step), range));
  }
  // Whole prompts, with as many queries as keys, are common, and independent draws never give one.
  if (family_.kind == Kind::attention && random_.uniform() < 0.3) {
    point[kQueries] = snapped(static_cast<double>(point[kKeys]), family_.dimensions[kQueries]);
  }
  return shape_at(std::move(point));
}

Shape ShapeSampler::near(ShapeView shape, Vary vary) {
  const Shape centre = coordinates(family_, shape);
  Shape point = centre;
  for (std::size_t i = 0; i < point.size(); ++i) {
    Dimension range = family_.dimensions[i];
    if (vary == Vary::load && !is_load(range)) continue;
    range.min = std::min(range.min, centre[i]);
    range.max = std::max(range.max, centre[i]);
    point[i] = snapped(static_cast<double>(centre[i]) * std::exp(0.4 * random_.normal()), range);
  }
  if (family_.kind == Kind::attention && centre[kQueries] == centre[kKeys]) {
    point[kKeys] = std::max(point[kQueries], family_.dimensions[kKeys].min);
  }
  Shape varied = shape_at(std::move(point));
  const bool valid =
      with_core_shape(family_.kind, varied, [](const auto& plain) { return plain.valid(); });
  return valid ? varied : Shape(shape.begin(), shape.end());
}

bool ShapeSampler::is_load(const Dimension& dimension) const {
  constexpr std::array<std::string_view, 5> kLoads{"m", "rows", "batch", "q_len", "kv_len"};
  return family_.kind == Kind::custom || std::ranges::count(kLoads, dimension.name) > 0;
}

Shape ShapeSampler::shape_at(Shape point) {
  if (family_.kind == Kind::grouped_gemm) {
    Shape shape = route(std::clamp<std::int64_t>(point[0], 1, core::kMostExperts),
                        std::min(point[1], core::kMostRows));
    shape.insert(shape.end(), {point[2], point[3]});
    return shape;
  }
  if (family_.kind == Kind::attention) {
    point[kHeads] = std::max<std::int64_t>(point[kHeads], 1);
    point[kKvHeads] = std::gcd(point[kHeads], point[kKvHeads]);
    point[kCausal] = std::min<std::int64_t>(point[kCausal], 1);
    if (point[kCausal] == 1) point[kKeys] = std::max(point[kKeys], point[kQueries]);
  }
  return point;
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
