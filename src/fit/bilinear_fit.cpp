#include "fit/bilinear_fit.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "family/tiling.hpp"
#include "fit/least_squares.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kTailWaves = 10;
/// Strong enough to settle what a thin bucket leaves open, too weak to bend what it does not.
constexpr double kRidge = 1e-6;

struct Point {
  core::Extent extent;
  double latency_us;
  double weight = 1;
};

/// One macro config's samples at one wave and loop anchor.
struct Cell {
  std::size_t wave = 0;
  std::size_t anchor = 0;
  std::map<std::uint32_t, std::vector<Point>> by_config;
  int winner = -1;
};

/// The lowest mean among the configs that ran on the most samples, so that a config cannot win by
/// missing or failing the slow ones. -1 if none ran.
int lowest_mean(const Cell& cell) {
  std::tuple<std::ptrdiff_t, std::ptrdiff_t, double, int> best{
      std::numeric_limits<std::ptrdiff_t>::max(), 0, 0, -1};
  for (const auto& [config, points] : cell.by_config) {
    std::ptrdiff_t failures = 0;
    double sum_us = 0;
    for (const Point& point : points) {
      failures += std::isinf(point.latency_us) ? 1 : 0;
      sum_us += std::isinf(point.latency_us) ? 0 : point.latency_us;
    }
    if (failures == std::ssize(points)) continue;
    best = std::min(best, {failures, -std::ssize(points), sum_us, static_cast<int>(config)});
  }
  return std::get<3>(best);
}

/// Least squares; whatever the points do not determine is taken from `prior`. A slope is believed
/// as far as the points spread over `reach`; with a reach of 0 blocks, that in G is the prior's.
core::Plane fit_plane(std::span<const Point> points, const core::Plane& prior, core::Extent reach) {
  if (points.empty()) return prior;
  core::Extent middle{0, 0};
  for (const Point& point : points) {
    middle.blocks += point.extent.blocks / static_cast<double>(points.size());
    middle.loops += point.extent.loops / static_cast<double>(points.size());
  }
  const double per_block = reach.blocks > 0 ? 1 / reach.blocks : 0;
  LeastSquares problem(4);
  for (const Point& point : points) {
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

/// The plane's value at `blocks`, for any G.
core::Plane level_at(const core::Plane& plane, double blocks) {
  return {0, 0, plane.alpha * blocks + plane.gamma, plane.beta * blocks + plane.delta};
}

/// As if each point's last wave were full. Errors count in proportion, or the first wave's short
/// times would be lost among the others.
std::vector<Point> as_steps(std::vector<Point> points, double sms) {
  const double longest_us = std::ranges::max(points, {}, &Point::latency_us).latency_us;
  for (Point& point : points) {
    point.extent.blocks = std::ceil(point.extent.blocks / sms) * sms;
    point.weight = std::pow(longest_us / point.latency_us, 2);
  }
  return points;
}

class MacroFit {
 public:
  void add(std::size_t wave, std::size_t anchor, std::uint32_t config, Point point) {
    Cell& cell = cells_[{wave, anchor}];
    cell.wave = wave;
    cell.anchor = anchor;
    cell.by_config[config].push_back(point);
  }

  /// Nothing if no config of this macro ever ran.
  std::optional<BilinearModel::Macro> fit(std::size_t most_waves, std::size_t anchors, double sms,
                                          BilinearForm form) {
    for (auto& [key, cell] : cells_) cell.winner = lowest_mean(cell);
    std::erase_if(cells_, [](const auto& entry) { return entry.second.winner < 0; });
    if (cells_.empty()) return std::nullopt;
    // Wave `most_waves` holds all that lies past the last profiled one.
    const std::size_t past =
        cells_.begin()->second.wave == most_waves ? most_waves + 1 : most_waves;
    std::erase_if(cells_, [&](const auto& entry) { return entry.second.wave >= past; });
    const std::size_t waves = std::min(cells_.rbegin()->second.wave + 1, most_waves);

    const std::vector<Point> all = points(0, past);
    core::Extent range{sms * static_cast<double>(waves), 1};
    for (const Point& point : all) range.loops = std::max(range.loops, point.extent.loops);
    const core::Plane overall = fit_plane(all, proportional(all), range);
    // A wave with few samples falls back on its step of the staircase.
    const core::Plane steps = fit_plane(as_steps(all, sms), proportional(all), range);
    BilinearModel::Macro macro;
    for (std::size_t wave = 0; wave < waves; ++wave) {
      macro.planes.push_back(
          form == BilinearForm::linear_only
              ? overall
              : fit_plane(points(wave, wave + 1),
                          level_at(steps, sms * static_cast<double>(wave + 1)),
                          {form == BilinearForm::step_only ? 0 : sms, range.loops}));
      for (std::size_t anchor = 0; anchor < anchors; ++anchor) {
        macro.micro.push_back(nearest_winner(wave, anchor));
      }
    }
    macro.planes.push_back(
        form == BilinearForm::linear_only
            ? overall
            : fit_plane(points(waves - std::min(waves, kTailWaves), past), overall, range));
    macro.least_us = rounded(std::ranges::min(all, {}, &Point::latency_us).latency_us / 4, 4);
    return macro;
  }

 private:
  /// The winners' timings in waves `first` to `end` - 1.
  [[nodiscard]] std::vector<Point> points(std::size_t first, std::size_t end) const {
    std::vector<Point> found;
    for (auto at = cells_.lower_bound({first, 0}); at != cells_.lower_bound({end, 0}); ++at) {
      for (const Point& point : at->second.by_config.at(at->second.winner)) {
        if (!std::isinf(point.latency_us)) found.push_back(point);
      }
    }
    return found;
  }

  /// Time in proportion to G * L: what to believe with next to no samples.
  static core::Plane proportional(std::span<const Point> points) {
    double work = 1e-9;
    double time_us = 0;
    for (const Point& point : points) {
      work += std::max(point.extent.blocks * point.extent.loops, 1.0);
      time_us += point.latency_us;
    }
    return {time_us / work, 0, 0, 0};
  }

  [[nodiscard]] int nearest_winner(std::size_t wave, std::size_t anchor) const {
    const auto apart = [](std::size_t a, std::size_t b) { return std::max(a, b) - std::min(a, b); };
    return std::ranges::min_element(cells_, {},
                                    [&](const auto& entry) {
                                      return std::pair(apart(entry.second.anchor, anchor),
                                                       apart(entry.second.wave, wave));
                                    })
        ->second.winner;
  }

  std::map<std::pair<std::size_t, std::size_t>, Cell> cells_;
};

}  // namespace

BilinearModel fit_bilinear(const Recording& recording, int sms, int waves,
                           const std::vector<double>& loop_anchors, BilinearForm form) {
  const auto groups = group_by_macro(recording.family, recording.configs);
  std::vector<std::size_t> macro_of_config(recording.configs.size());
  std::vector<Tiling> tiles;
  for (std::size_t macro = 0; macro < groups.size(); ++macro) {
    for (const std::size_t config : groups[macro]) macro_of_config[config] = macro;
    tiles.emplace_back(recording.family, recording.configs[groups[macro].front()]);
  }

  std::vector<MacroFit> fits(groups.size());
  for (const Trial& trial : recording.trials) {
    std::map<std::size_t, core::Extent> extents;
    for (const Timing& timing : trial.timings) {
      const std::size_t macro = macro_of_config[timing.config];
      if (!extents.contains(macro))
        extents[macro] = extent_of(recording.family, tiles[macro], trial.shape);
      const core::Extent extent = extents[macro];
      fits[macro].add(core::wave_index(extent.blocks, sms, waves),
                      core::nearest_anchor(loop_anchors.data(), loop_anchors.size(), extent.loops),
                      timing.config, {extent, timing.latency_us});
    }
  }

  BilinearModel model{loop_anchors, {}};
  for (MacroFit& fit : fits) {
    if (auto macro = fit.fit(waves, loop_anchors.size(), sms, form))
      model.macros.push_back(std::move(*macro));
  }
  return model;
}

}  // namespace wavetune::detail
