#include "fit/plane_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "fit/least_squares.hpp"

namespace wavetune::detail {

/// Strong enough to settle what a thin bucket leaves open, too weak to bend what it does not.
constexpr double kRidge = 1e-6;

core::Plane fit_plane(std::span<const PlaneSample> points, const core::Plane& prior,
                      core::Extent reach) {
  if (points.empty()) return prior;
  core::Extent middle{0, 0};
  for (const PlaneSample& point : points) {
    middle.blocks += point.extent.blocks / static_cast<double>(points.size());
    middle.loops += point.extent.loops / static_cast<double>(points.size());
  }
  const double per_block = reach.blocks > 0 ? 1 / reach.blocks : 0;
  LeastSquares problem(4);
  for (const PlaneSample& point : points) {
    const double g = (point.extent.blocks - middle.blocks) * per_block;
    const double l = (point.extent.loops - middle.loops) / reach.loops;
    problem.add(std::array{g * l, g, l, 1.0}, point.latency_us - prior.at(point.extent),
                point.weight);
  }
  // With no more points than unknowns the plane would pass through their noise.
  problem.pull_towards({}, points.size() > 4 ? kRidge : 1e-3);
  const std::vector<double> x = problem.solve();
  const double alpha = x[0] * per_block / reach.loops;
  const double beta = x[1] * per_block - alpha * middle.loops;
  const double gamma = x[2] / reach.loops - alpha * middle.blocks;
  const double delta = x[3] - core::Plane{alpha, beta, gamma, 0}.at(middle);
  return {rounded(prior.alpha + alpha, 7), rounded(prior.beta + beta, 7),
          rounded(prior.gamma + gamma, 7), rounded(prior.delta + delta, 7)};
}

core::Plane level_at(const core::Plane& plane, double blocks) {
  return {0, 0, plane.alpha * blocks + plane.gamma, plane.beta * blocks + plane.delta};
}

std::vector<PlaneSample> as_steps(std::vector<PlaneSample> points, double sms) {
  const double longest_us = std::ranges::max(points, {}, &PlaneSample::latency_us).latency_us;
  for (PlaneSample& point : points) {
    point.extent.blocks = std::ceil(point.extent.blocks / sms) * sms;
    point.weight = std::pow(longest_us / point.latency_us, 2);
  }
  return points;
}

Staircase::Staircase(std::span<const PlaneSample> points, double sms) : sms_(sms) {
  LeastSquares problem(x_.size());
  for (const auto& [extent, latency_us, weight] : points) {
    const double g = extent.blocks / sms;
    const double l = extent.loops;
    problem.add(std::array{g * l, g, l, 1.0, std::ceil(g) * l, std::ceil(g)}, latency_us,
                1 / (latency_us * latency_us));
  }
  problem.pull_towards({}, 1e-12);
  for (int i = 0; i < 10; ++i) x_ = problem.solve_bounded(x_, std::array<double, 6>{});
  for (double& x : x_) x = rounded(x, 5);
}

core::Plane Staircase::plane(double waves, double share) const {
  return {(x_[0] + x_[4] * share) / sms_, (x_[1] + x_[5] * share) / sms_, x_[2] + x_[4] * waves,
          x_[3] + x_[5] * waves};
}

core::Plane fit_near(std::vector<PlaneSample> points, const core::Plane& step, double last_blocks,
                     double sms) {
  if (points.empty()) return step;
  for (const double blocks : {last_blocks - sms + 1, last_blocks}) {
    for (const double loops : {0.5, 4.0, 32.0, 256.0})
      points.push_back({{blocks, loops}, std::max(step.at({blocks, loops}), 1e-3)});
  }
  LeastSquares problem(4);
  for (const auto& [extent, latency_us, weight] : points) {
    const double g = (extent.blocks - last_blocks) / sms;
    problem.add(std::array{g * extent.loops, g, extent.loops, 1.0}, latency_us,
                1 / (latency_us * latency_us));
  }
  const std::vector<double> x = problem.solve();
  return {x[0] / sms, x[1] / sms, x[2] - x[0] * last_blocks / sms, x[3] - x[1] * last_blocks / sms};
}

core::Plane proportional(std::span<const PlaneSample> points) {
  double work = 1e-9;
  double time_us = 0;
  for (const PlaneSample& point : points) {
    work += std::max(point.extent.blocks * point.extent.loops, 1.0);
    time_us += point.latency_us;
  }
  return {time_us / work, 0, 0, 0};
}

}  // namespace wavetune::detail
