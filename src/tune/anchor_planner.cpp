#include "tune/anchor_planner.hpp"

#include <algorithm>

#include "fit/fit.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kOpeningShapes = 24;
constexpr std::size_t kMostShapesPerRun = 4000;
/// The plan is done after so many draws in a row that add nothing.
constexpr int kMostRefusals = 200;
/// Of the time that is left, for one shape. It widens while shape after shape is refused.
constexpr double kShapeShare = 0.003;
constexpr double kLargestShare = 0.05;
/// These may take five times as much.
constexpr std::size_t kFewestMacros = 4;
/// A block's start and end, in loop iterations.
constexpr double kOverheadLoops = 4;

/// The log slowdown within which a macro config stays in, after so many tries so many regions away.
double margin(int tries, int distance) { return 0.03 + 1.0 / tries + 0.4 * distance; }

}  // namespace

AnchorPlanner::AnchorPlanner(const PlanInputs& inputs)
    : inputs_(inputs),
      anchors_(loop_anchors(inputs.options, inputs.subject.family)),
      source_(inputs, {}) {
  const Recording known = inputs_.journal.recording(inputs_.ready);
  for (MacroConfig& macro : macro_configs(known, inputs_.subject.device.sms)) {
    for (std::size_t& config : macro.configs) config = inputs_.ready[config];
    macros_.push_back({std::move(macro), {}, {}});
  }
  for (const Trial& trial : known.trials) {
    std::vector latencies_us(inputs_.subject.configs.size(), kSkipped);
    for (const Timing& timing : trial.timings)
      latencies_us[inputs_.ready[timing.config]] = timing.latency_us;
    learn(trial.shape, latencies_us);
  }
  // A macro config that is new must get its turn where there are only a few shapes.
  if (std::ranges::any_of(macros_, [](const Macro& macro) { return macro.sampled.empty(); }))
    inputs_.journal.reopen_shapes();
  for (std::size_t i = 0; i < kOpeningShapes; ++i) {
    if (auto shape = source_.next()) opening_.push_back(std::move(*shape));
  }
  std::ranges::stable_sort(opening_, std::greater{},
                           [&](const Shape& shape) { return source_.size_of(shape); });
}

AnchorPlanner::Grid AnchorPlanner::grid_of(const Macro& macro, const CoreShape& shape) const {
  const auto [blocks, loops] = macro.extent(shape);
  if (blocks < 0 || loops < 0) reject_undefined(inputs_.subject.family, shape.point());
  const double waves = std::max(blocks, 1.0) / macro.clusters;
  const auto aspect = static_cast<std::size_t>(macro.aspect(shape).min);
  const int intervals = inputs_.options.intervals;
  return {{std::ilogb(aspect + 1), std::ilogb(waves), std::ilogb(loops + 1) / 2},
          {aspect,
           core::wave_index(blocks * intervals, macro.clusters, inputs_.options.waves * intervals),
           core::nearest_anchor(anchors_.data(), anchors_.size(), loops)},
          std::ceil(waves) * (loops + kOverheadLoops)};
}

void AnchorPlanner::learn(const Shape& shape, std::span<const double> latencies_us) {
  const auto mapped = CoreShape::of_shape(inputs_.subject.family, shape);
  const double best_us = std::ranges::min(latencies_us);
  const auto latency_us = [&](std::size_t config) { return latencies_us[config]; };
  for (Macro& macro : macros_) {
    const double least_us = latency_us(std::ranges::min(macro.configs, {}, latency_us));
    if (least_us == kSkipped) continue;
    const Grid grid = grid_of(macro, mapped);
    macro.sampled.insert(grid.cell);
    if (std::isinf(least_us)) continue;
    Standing& standing = macro.standings[grid.region];
    standing.step_us += (least_us / grid.steps - standing.step_us) / ++standing.tries;
    standing.least_slowdown = std::min(standing.least_slowdown, least_us / best_us);
  }
}

std::vector<std::size_t> AnchorPlanner::runners(const Shape& shape, double allowance_s) const {
  const auto mapped = CoreShape::of_shape(inputs_.subject.family, shape);
  struct Turn {
    /// The share of its margin by which the macro config lost.
    double lag = 0;
    double latency_us = 0;
    const Macro* macro;
    bool is_new;
  };
  std::vector<Turn> turns;
  for (const Macro& macro : macros_) {
    const Grid grid = grid_of(macro, mapped);
    Turn& turn =
        turns.emplace_back(Turn{.macro = &macro, .is_new = !macro.sampled.contains(grid.cell)});
    const auto distance = [&](const auto& entry) {
      int sum = 0;
      for (std::size_t i = 0; i < grid.region.size(); ++i)
        sum += std::abs(entry.first[i] - grid.region[i]);
      return sum;
    };
    auto nearest = macro.standings.find(grid.region);
    if (nearest == macro.standings.end())
      nearest = std::ranges::min_element(macro.standings, {}, distance);
    if (nearest == macro.standings.end()) continue;
    const Standing& standing = nearest->second;
    turn.lag = std::log(standing.least_slowdown) / margin(standing.tries, distance(*nearest));
    turn.latency_us = standing.step_us * grid.steps;
  }
  std::ranges::stable_sort(turns, {}, &Turn::lag);

  std::vector<std::size_t> configs;
  double cost_s = 0;
  bool adds = false;
  for (std::size_t i = 0; i < turns.size(); ++i) {
    const auto [lag, latency_us, macro, is_new] = turns[i];
    cost_s += inputs_.limits.costs().run_s(latency_us) * static_cast<double>(macro->configs.size());
    if (i < kFewestMacros && cost_s > 5 * allowance_s) return {};
    if (i >= kFewestMacros && (lag > 1 || cost_s > allowance_s * (lag > 0 ? 1 : 5))) break;
    configs.insert(configs.end(), macro->configs.begin(), macro->configs.end());
    adds = adds || is_new;
  }
  return adds ? configs : std::vector<std::size_t>();
}

std::optional<Request> AnchorPlanner::ask(double seconds_left) {
  const bool is_first =
      std::ranges::all_of(macros_, [](const Macro& macro) { return macro.standings.empty(); });
  if (told_ >= kMostShapesPerRun || (seconds_left <= 0 && !is_first)) return std::nullopt;
  for (int i = 0; i < kMostRefusals; ++i) {
    std::optional<Shape> shape = opening_.empty() ? source_.next() : opening_.back();
    if (!opening_.empty()) opening_.pop_back();
    if (!shape) break;
    const double share = std::min(kShapeShare * (1 + i * i / 25.0), kLargestShare);
    request_ = {*shape, runners(*shape, is_first ? 1e9 : share * seconds_left), 1};
    if (!request_.configs.empty()) return request_;
  }
  return std::nullopt;
}

bool AnchorPlanner::tell(std::span<const double> latencies_us) {
  ++told_;
  inputs_.journal.add(request_.shape, request_.configs, latencies_us);
  std::vector all_us(inputs_.subject.configs.size(), kSkipped);
  for (std::size_t i = 0; i < latencies_us.size(); ++i)
    all_us[request_.configs[i]] = latencies_us[i];
  learn(request_.shape, all_us);
  return true;
}

}  // namespace wavetune::detail
