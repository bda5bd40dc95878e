// Fits the planes of the paper's model to timings.
#pragma once

#include <span>
#include <vector>

#include "select/core/bilinear.hpp"

namespace wavetune::detail {

struct PlaneSample {
  core::Extent extent;
  double latency_us;
  double weight = 1;
};

/// Least squares; whatever the points do not determine is taken from `prior`. A slope is believed
/// as far as the points spread over `reach`; with a reach of 0 blocks, that in G is the prior's.
core::Plane fit_plane(std::span<const PlaneSample> points, const core::Plane& prior,
                      core::Extent reach);

/// Time in proportion to G * L: what to believe with next to no samples.
core::Plane proportional(std::span<const PlaneSample> points);

/// The plane's value at `blocks`, for any G.
core::Plane level_at(const core::Plane& plane, double blocks);

/// As if each point's last wave were full. Errors count in proportion, or the first wave's short
/// times would be lost among the others.
std::vector<PlaneSample> as_steps(std::vector<PlaneSample> points, double sms);

/// One plane for all waves, plus a step for each. No term is negative, so it holds far from a few
/// scattered timings.
class Staircase {
 public:
  Staircase(std::span<const PlaneSample> points, double sms);

  /// Where the number of waves is `waves` plus `share` of G over the SMs.
  [[nodiscard]] core::Plane plane(double waves, double share = 0) const;

 private:
  double sms_;
  std::vector<double> x_ = std::vector<double>(6);
};

/// Errors count in proportion. Points of the step, at both ends of the wave and at loops of all
/// lengths, keep the plane near it wherever there is no timing.
core::Plane fit_near(std::vector<PlaneSample> points, const core::Plane& step, double last_blocks,
                     double sms);

}  // namespace wavetune::detail
