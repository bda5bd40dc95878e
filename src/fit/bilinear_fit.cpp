#include "fit/bilinear_fit.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>

#include "base/numbers.hpp"
#include "fit/least_squares.hpp"
#include "fit/plane_fit.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kTailWaves = 10;
/// On scattered shapes: by how much a cell's say in the choice of a micro config falls, in log,
/// with each octave of waves away from it. With each anchor it falls by 1.
constexpr double kOctaveDecay = 4;
/// A macro config gets no fit for an aspect in which it never came this close to the best.
constexpr double kContender = 1.1;
/// In log slowdown: what a config is taken to lose where it was not timed and where it failed, and
/// what a fit must save in all.
constexpr double kUntimedLoss = 0.15;
constexpr double kFailedLoss = 5;
constexpr double kLeastGain = 0.03;

/// One macro config's samples at one wave and loop anchor.
struct Cell {
  std::size_t wave = 0;
  std::size_t anchor = 0;
  std::map<std::uint32_t, std::vector<PlaneSample>> by_config;
  int winner = -1;

  /// Infinite if the config failed here, and not a number if it was not timed.
  [[nodiscard]] double mean_log_us(int config) const {
    const auto found = by_config.find(config);
    if (found == by_config.end()) return std::numeric_limits<double>::quiet_NaN();
    double sum = 0;
    for (const PlaneSample& point : found->second) sum += std::log(point.latency_us);
    return sum / static_cast<double>(found->second.size());
  }
};

/// The lowest mean among the configs that ran on the most samples, so that a config cannot win by
/// missing or failing the slow ones. -1 if none ran.
int lowest_mean(const Cell& cell) {
  std::tuple<std::ptrdiff_t, std::ptrdiff_t, double, int> best{
      std::numeric_limits<std::ptrdiff_t>::max(), 0, 0, -1};
  for (const auto& [config, points] : cell.by_config) {
    std::ptrdiff_t failures = 0;
    double sum_us = 0;
    for (const PlaneSample& point : points) {
      failures += std::isinf(point.latency_us) ? 1 : 0;
      sum_us += std::isinf(point.latency_us) ? 0 : point.latency_us;
    }
    if (failures == std::ssize(points)) continue;
    best = std::min(best, {failures, -std::ssize(points), sum_us, static_cast<int>(config)});
  }
  return std::get<3>(best);
}

double least_us(std::span<const PlaneSample> points) {
  return rounded(std::ranges::min(points, {}, &PlaneSample::latency_us).latency_us / 4, 4);
}

class MacroFit {
 public:
  void add(std::size_t wave, std::size_t anchor, std::uint32_t config, PlaneSample point) {
    Cell& cell = cells_[{wave, anchor}];
    cell.wave = wave;
    cell.anchor = anchor;
    cell.by_config[config].push_back(point);
  }

  /// For a few shapes in each wave, scattered over G and L. Some config must have run.
  BilinearModel::Macro fit_scattered(std::size_t most_waves, std::size_t anchors, double sms,
                                     BilinearForm form) {
    choose_winners();
    const std::size_t waves = std::min(cells_.rbegin()->second.wave + 1, most_waves);
    const std::vector<int> micro = pooled_winners(most_waves + 1, anchors);
    for (auto& [key, cell] : cells_) {
      const int pooled = micro[cell.wave * anchors + cell.anchor];
      if (std::isfinite(cell.mean_log_us(pooled))) cell.winner = pooled;
    }
    const std::vector<PlaneSample> all = points(0, most_waves + 1);
    const Staircase stairs(all, sms);
    const core::Plane line = stairs.plane(0.5, 1);
    BilinearModel::Macro macro{.micro = micro, .least_us = least_us(all)};
    macro.micro.resize(waves * anchors);
    for (std::size_t wave = 0; wave < waves; ++wave) {
      const auto steps = static_cast<double>(wave + 1);
      const core::Plane plane =
          fit_near(points(wave, wave + 1), stairs.plane(steps), steps * sms, sms);
      macro.planes.push_back(form == BilinearForm::linear_only ? line
                             : form == BilinearForm::step_only
                                 ? level_at(plane, (steps - 0.5) * sms)
                                 : plane);
    }
    // What was never timed past its last wave may pay its fixed costs again in each.
    const double end = static_cast<double>(waves) * sms;
    const core::Plane scaled{line.alpha + line.gamma / end, line.beta + line.delta / end, 0, 0};
    macro.planes.push_back(points(waves, most_waves + 1).empty() ? scaled : line);
    return macro;
  }

  /// For a grid of shapes in each wave. Nothing if no config of this macro ever ran.
  std::optional<BilinearModel::Macro> fit(std::size_t most_waves, std::size_t anchors, double sms,
                                          BilinearForm form) {
    choose_winners();
    if (cells_.empty()) return std::nullopt;
    // Wave `most_waves` holds all that lies past the last profiled one.
    const std::size_t past =
        cells_.begin()->second.wave == most_waves ? most_waves + 1 : most_waves;
    std::erase_if(cells_, [&](const auto& entry) { return entry.second.wave >= past; });
    const std::size_t waves = std::min(cells_.rbegin()->second.wave + 1, most_waves);

    const std::vector<PlaneSample> all = points(0, past);
    core::Extent range{sms * static_cast<double>(waves), 1};
    for (const PlaneSample& point : all) range.loops = std::max(range.loops, point.extent.loops);
    const core::Plane overall = fit_plane(all, proportional(all), range);
    // A wave with few samples falls back on its step of the staircase.
    const core::Plane steps = fit_plane(as_steps(all, sms), proportional(all), range);
    BilinearModel::Macro macro{.least_us = least_us(all)};
    for (std::size_t i = 0; i < waves * anchors; ++i)
      macro.micro.push_back(nearest_winner(i / anchors, i % anchors));
    for (std::size_t wave = 0; wave < waves; ++wave) {
      macro.planes.push_back(
          form == BilinearForm::linear_only
              ? overall
              : fit_plane(points(wave, wave + 1),
                          level_at(steps, sms * static_cast<double>(wave + 1)),
                          {form == BilinearForm::step_only ? 0 : sms, range.loops}));
    }
    macro.planes.push_back(
        form == BilinearForm::linear_only
            ? overall
            : fit_plane(points(waves - std::min(waves, kTailWaves), past), overall, range));
    return macro;
  }

 private:
  void choose_winners() {
    for (auto& [key, cell] : cells_) cell.winner = lowest_mean(cell);
    std::erase_if(cells_, [](const auto& entry) { return entry.second.winner < 0; });
  }

  /// By wave, then anchor. A cell holds too few shapes to name its own, so all cells have a say,
  /// the near ones most.
  [[nodiscard]] std::vector<int> pooled_winners(std::size_t waves, std::size_t anchors) const {
    std::map<int, std::vector<double>> losses;
    for (const auto& [key, cell] : cells_) losses[cell.winner].resize(waves * anchors);
    if (losses.size() == 1) return std::vector(waves * anchors, losses.begin()->first);
    for (const auto& [key, cell] : cells_) {
      const double best = cell.mean_log_us(cell.winner);
      const auto shapes = static_cast<double>(cell.by_config.at(cell.winner).size());
      std::vector<double> weights;
      for (std::size_t i = 0; i < waves * anchors; ++i) {
        const std::size_t wave = i / anchors;
        const double octaves =
            std::log2(static_cast<double>(wave + 1) / static_cast<double>(cell.wave + 1));
        const double steps = static_cast<double>(i % anchors) - static_cast<double>(cell.anchor);
        weights.push_back(shapes * std::exp(-kOctaveDecay * std::fabs(octaves) - std::fabs(steps)));
      }
      for (auto& [config, sums] : losses) {
        const double loss = cell.mean_log_us(config) - best;
        const double counted = std::isnan(loss) ? kUntimedLoss : std::min(loss, kFailedLoss);
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weights[i] * counted;
      }
    }
    std::vector<int> winners;
    for (std::size_t i = 0; i < waves * anchors; ++i) {
      winners.push_back(std::ranges::min_element(losses, {}, [&](const auto& entry) {
                          return entry.second[i];
                        })->first);
    }
    return winners;
  }

  /// The winners' timings in waves `first` to `end` - 1.
  [[nodiscard]] std::vector<PlaneSample> points(std::size_t first, std::size_t end) const {
    std::vector<PlaneSample> found;
    for (auto at = cells_.lower_bound({first, 0}); at != cells_.lower_bound({end, 0}); ++at) {
      for (const PlaneSample& point : at->second.by_config.at(at->second.winner)) {
        if (!std::isinf(point.latency_us)) found.push_back(point);
      }
    }
    return found;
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

/// A fit's prediction for one shape, and the log slowdown of its pick there.
struct Bid {
  float predicted_us;
  std::size_t fit;
  double loss;
};

/// Among many close fits, the lowest prediction is often just the most mistaken. So the fit whose
/// picks save least over the runners-up goes, until all that are left earn their place.
std::vector<bool> worth_keeping(std::vector<std::vector<Bid>> by_shape, std::size_t fits) {
  constexpr double kNeeded = 1e9;
  for (auto& bids : by_shape) std::ranges::stable_sort(bids, {}, &Bid::predicted_us);
  std::vector<bool> kept(fits, true);
  while (true) {
    std::vector<double> gains;
    for (const bool is_kept : kept) gains.push_back(is_kept ? 0 : kNeeded);
    for (const auto& bids : by_shape) {
      if (!bids.empty())
        gains[bids[0].fit] += bids.size() > 1 ? bids[1].loss - bids[0].loss : kNeeded;
    }
    const std::size_t least = std::ranges::min_element(gains) - gains.begin();
    if (gains[least] > kLeastGain) return kept;
    kept[least] = false;
    for (auto& bids : by_shape)
      std::erase_if(bids, [&](const Bid& bid) { return bid.fit == least; });
  }
}

BilinearModel fit_by_aspect(const Recording& recording, int sms, std::size_t waves,
                            const std::vector<double>& anchors, BilinearForm form) {
  struct Aspect {
    core::Range rows;
    MacroFit fit;
    bool contends = false;
    std::vector<std::pair<std::size_t, core::Extent>> trials;
  };
  std::vector<BilinearModel::Macro> fits;
  std::vector<std::vector<Bid>> bids(recording.trials.size());
  std::vector<float> best_us;
  std::int64_t most_rows = 0;
  for (const Trial& trial : recording.trials) {
    best_us.push_back(trial.best().value_or(Timing()).latency_us);
    if (best_us.back() == 0) continue;
    CoreShape::of_shape(recording.family, trial.shape).visit([&](const auto& plain) {
      most_rows = std::max(most_rows, core::rows_of(plain));
    });
  }
  for (const MacroConfig& macro : macro_configs(recording, sms)) {
    std::map<std::int64_t, Aspect> aspects;
    for (std::size_t t = 0; t < recording.trials.size(); ++t) {
      if (best_us[t] == 0) continue;
      const auto shape = CoreShape::of_shape(recording.family, recording.trials[t].shape);
      const core::Range rows = macro.aspect(shape);
      const core::Extent extent = macro.extent(shape);
      Aspect& aspect = aspects[rows.min];
      // All that reach the most rows are then equally near to any more.
      aspect.rows = {rows.min, std::min(rows.max, most_rows)};
      aspect.trials.emplace_back(t, extent);
      for (const std::size_t config : macro.configs) {
        const auto timing = recording.trials[t].find(config);
        if (!timing) continue;
        aspect.contends = aspect.contends || timing->latency_us <= kContender * best_us[t];
        aspect.fit.add(core::wave_index(extent.blocks, macro.clusters, waves),
                       core::nearest_anchor(anchors.data(), anchors.size(), extent.loops),
                       timing->config, {extent, timing->latency_us});
      }
    }
    for (auto& [first, aspect] : aspects) {
      if (!aspect.contends) continue;
      auto& fit =
          fits.emplace_back(aspect.fit.fit_scattered(waves, anchors.size(), macro.clusters, form));
      fit.rows = aspect.rows;
      fit.clusters = macro.clusters;
      for (const auto& [t, extent] : aspect.trials) {
        const core::Choice choice =
            core::predict({nullptr, 0, anchors.data(), anchors.size(), sms}, fit.view({}), extent);
        const auto timing = recording.trials[t].find(choice.config);
        bids[t].push_back(
            {choice.predicted_us, fits.size() - 1,
             timing ? std::min<double>(std::log(timing->latency_us / best_us[t]), kFailedLoss)
                    : kUntimedLoss});
      }
    }
  }
  BilinearModel model{anchors, {}};
  const std::vector<bool> kept = worth_keeping(std::move(bids), fits.size());
  for (std::size_t i = 0; i < fits.size(); ++i) {
    if (kept[i]) model.macros.push_back(std::move(fits[i]));
  }
  return model;
}

}  // namespace

core::Extent MacroConfig::extent(const CoreShape& shape) const {
  const core::Macro macro{.tile = tiling.tile(), .clusters = clusters};
  return shape.visit([&](const auto& plain) { return core::extent(macro, plain); });
}

core::Range MacroConfig::aspect(const CoreShape& shape) const {
  const std::int64_t rows = shape.visit([](const auto& plain) { return core::rows_of(plain); });
  const std::int64_t height = tiling.tile().m;
  const std::int64_t tiles = ceil_div(rows, height);
  if (tiles > 1) {
    const auto half = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(tiles - 1));
    return {half * height + 1, 2 * half * height};
  }
  const std::int64_t cut = height / 2;
  return rows > cut ? core::Range{cut + 1, height} : core::Range{0, cut};
}

std::vector<MacroConfig> macro_configs(const Recording& recording, int sms) {
  std::vector<MacroConfig> macros;
  for (const auto& group : group_by_macro(recording.family, recording.configs)) {
    std::map<std::tuple<std::int64_t, std::int64_t, double>, std::size_t> index_of;
    for (const std::size_t config : group) {
      const Tiling tiling(recording.family, recording.configs[config]);
      const core::Tile& tile = tiling.tile();
      // Large clusters cannot use every SM.
      const auto blocks = static_cast<double>(recording.resources[config].wave_blocks);
      const double usable = blocks > 0 ? blocks / std::ceil(blocks / sms) : sms;
      const double clusters =
          std::max(usable / static_cast<double>(tile.cluster_m * tile.cluster_n), 1.0);
      const auto [entry, is_new] =
          index_of.try_emplace({tile.cluster_m, tile.cluster_n, clusters}, macros.size());
      if (is_new) macros.push_back({tiling, clusters, {}});
      macros[entry->second].configs.push_back(config);
    }
  }
  return macros;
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
  std::size_t compared = 0;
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
    compared += extents.size() > 1 ? 1 : 0;
  }
  if (2 * compared > recording.trials.size())
    return fit_by_aspect(recording, sms, waves, loop_anchors, form);

  BilinearModel model{loop_anchors, {}};
  for (MacroFit& fit : fits) {
    if (auto macro = fit.fit(waves, loop_anchors.size(), sms, form))
      model.macros.push_back(std::move(*macro));
  }
  return model;
}

}  // namespace wavetune::detail
