#include "fit/bilinear_fit.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "fit/least_squares.hpp"
#include "select/tiling.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kTailWaves = 10;
/// Strong enough to settle what a thin bucket leaves open, too weak to bend what it does not.
constexpr double kRidge = 1e-9;

struct Point {
  core::Extent extent;
  double latency_us;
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

/// Least squares; whatever the points do not determine is taken from `prior`.
core::Plane fit_plane(std::span<const Point> points, const core::Plane& prior,
                      bool flat_in_blocks) {
  if (points.empty()) return prior;
  core::Extent unit{1, 1};
  for (const Point& point : points) {
    unit = {std::max(unit.blocks, point.extent.blocks), std::max(unit.loops, point.extent.loops)};
  }
  const double per_block = flat_in_blocks ? 0 : 1 / unit.blocks;
  const core::Plane start = flat_in_blocks
                                ? core::Plane{0, 0, prior.alpha * unit.blocks + prior.gamma,
                                              prior.beta * unit.blocks + prior.delta}
                                : prior;
  LeastSquares problem(4);
  for (const Point& point : points) {
    const double g = point.extent.blocks * per_block;
    const double l = point.extent.loops / unit.loops;
    problem.add(std::array{g * l, g, l, 1.0}, point.latency_us - start.at(point.extent));
  }
  // With no more points than unknowns the plane would pass through their noise.
  problem.pull_towards({}, points.size() > 4 ? kRidge : 1e-3);
  const std::vector<double> x = problem.solve();
  return {rounded(start.alpha + x[0] * per_block / unit.loops, 7),
          rounded(start.beta + x[1] * per_block, 7), rounded(start.gamma + x[2] / unit.loops, 7),
          rounded(start.delta + x[3], 7)};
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
  std::optional<BilinearModel::Macro> fit(std::size_t most_waves, std::size_t anchors,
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
    const core::Plane overall = fit_plane(all, proportional(all), false);
    BilinearModel::Macro macro;
    for (std::size_t wave = 0; wave < waves; ++wave) {
      macro.planes.push_back(
          form == BilinearForm::linear_only
              ? overall
              : fit_plane(points(wave, wave + 1), overall, form == BilinearForm::step_only));
      for (std::size_t anchor = 0; anchor < anchors; ++anchor) {
        macro.micro.push_back(nearest_winner(wave, anchor));
      }
    }
    macro.planes.push_back(
        form == BilinearForm::linear_only
            ? overall
            : fit_plane(points(waves - std::min(waves, kTailWaves), past), overall, false));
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

std::vector<double> usual_loop_anchors(Family::Kind family) {
  if (family == Family::Kind::attention) return {2, 8, 32, 96};
  return {8, 32, 64, 128};
}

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
    if (auto macro = fit.fit(waves, loop_anchors.size(), form))
      model.macros.push_back(std::move(*macro));
  }
  return model;
}

}  // namespace wavetune::detail
