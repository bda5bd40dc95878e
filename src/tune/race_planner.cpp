#include "tune/race_planner.hpp"

#include <algorithm>

namespace wavetune::detail {
namespace {

/// The survey takes the smallest of these draws, spread over this many of them.
constexpr std::size_t kSurveyDraws = 40;
constexpr std::size_t kSurveySpread = 24;
constexpr std::size_t kSurveyShapes = 8;
/// More than this adds nothing but fitting time.
constexpr std::size_t kMostShapesPerRun = 4000;
constexpr std::size_t kFewestConfigs = 6;
constexpr std::size_t kMostRepeated = 16;
/// One shape may take this share of the time that is left.
constexpr double kShapeShare = 0.004;
/// Or this, if the user named it. Its front runners may take ten times as much.
constexpr double kLargestShare = 0.08;
/// Single runs longer than this repeat to well within 1%.
constexpr double kSteadyUs = 100;
constexpr double kNegligibleS = 0.05;

/// How much slower than the best a config may be forecast and still run.
double margin(std::size_t tries) { return 1.08 + 2.5 / std::sqrt(static_cast<double>(tries + 1)); }

}  // namespace

RacePlanner::RacePlanner(const PlanInputs& inputs)
    : inputs_(inputs),
      source_(inputs_, inputs.options.workload),
      first_shape_count_(inputs_.journal.shape_count()) {
  const Recording known = inputs_.journal.recording(inputs_.ready);
  // A config that is new must get its turn on the listed shapes, and where there are only a few.
  if (std::ranges::count(known.tries(), 0) > 0) inputs_.journal.reopen_shapes();
  const std::size_t known_shapes = known.trials.size();
  needs_a_shape_ = known_shapes == 0;
  if (known_shapes >= kSurveyShapes) return;
  std::vector<Shape> draws;
  for (std::size_t i = 0; i < kSurveyDraws; ++i) {
    if (auto shape = source_.next()) draws.push_back(std::move(*shape));
  }
  std::ranges::stable_sort(draws, {}, [&](const Shape& shape) { return source_.size_of(shape); });
  draws.erase(std::unique(draws.begin(), draws.end()), draws.end());
  for (std::size_t i = 0; i < std::min(draws.size(), kSurveySpread);
       i += kSurveySpread / kSurveyShapes) {
    survey_.insert(survey_.begin(), draws[i]);
  }
}

void RacePlanner::refresh_forecast(double seconds_left) {
  const std::size_t shapes = inputs_.journal.shape_count();
  if (forecast_ && (shapes < forecast_shapes_ + std::max<std::size_t>(forecast_shapes_ / 2, 1) ||
                    forecast_cost_s_ * 5 > seconds_left)) {
    return;
  }
  const double start_s = inputs_.limits.clock_s();
  forecast_.emplace(inputs_);
  forecast_shapes_ = shapes;
  forecast_cost_s_ = inputs_.limits.clock_s() - start_s;
}

std::optional<Shape> RacePlanner::next_shape() {
  if (!survey_.empty()) {
    std::optional<Shape> shape = std::move(survey_.back());
    survey_.pop_back();
    return shape;
  }
  std::optional<Shape> closest = source_.next();
  if (!closest || inputs_.journal.shape_count() % 2 == 0) return closest;

  // The gap between the two best configs is smallest where their curves cross.
  const auto lead = [&](const Shape& shape) {
    std::vector<double> times_us = forecast_->times_us(shape);
    std::erase(times_us, 0.0);
    std::ranges::sort(times_us);
    return times_us.size() < 2 ? 1 : times_us[1] / times_us[0];
  };
  const std::optional<Shape> other = source_.next();
  return other && lead(*other) < lead(*closest) ? other : closest;
}

std::optional<Request> RacePlanner::first_round(Shape shape, double allowance_s) {
  const std::vector<double> times_us = forecast_->times_us(shape);
  const double best_us = least_known(times_us);

  // A config's turn comes earlier the further inside its margin it is. Chance lets some outsiders
  // in, the nearer ones more often.
  std::vector<std::pair<double, std::size_t>> turns;
  for (std::size_t i = 0; i < times_us.size(); ++i) {
    const std::size_t tries = forecast_->tries()[i];
    if (times_us[i] == 0) {
      if (tries < kSurveyShapes || source_.random().below(tries) == 0) turns.emplace_back(0, i);
      continue;
    }
    const double luck = 1 + 0.1 / (source_.random().uniform() + 1e-3);
    turns.emplace_back(std::log(times_us[i] / best_us) / std::log(margin(tries)) / luck, i);
  }
  std::ranges::sort(turns);

  Request request{std::move(shape), {}, 1};
  double cost_s = 0;
  for (const auto& [turn, i] : turns) {
    // While little is known the forecast is no reason to leave a config out; only the cost is.
    const bool surveying = forecast_->tries()[i] < kSurveyShapes;
    const bool needed = request.configs.size() < kFewestConfigs;
    if (turn > 1 && !needed && !surveying) continue;
    cost_s += inputs_.limits.costs().run_s(times_us[i] == 0 ? 2 * best_us : times_us[i]);
    if (cost_s > allowance_s * (needed || surveying ? 10 : 1)) {
      if (needed) return std::nullopt;
      break;
    }
    request.configs.push_back(inputs_.ready[i]);
  }
  return request.configs.empty() ? std::nullopt : std::optional(std::move(request));
}

std::optional<Request> RacePlanner::ask(double seconds_left) {
  constexpr int kMostRefusals = 50;
  if (repeat_) {
    const auto runs = static_cast<double>(repeat_->configs.size()) * repeat_->repeats;
    if (runs * inputs_.limits.costs().run_s(0) <=
        std::max(kLargestShare * seconds_left, kNegligibleS))
      return repeat_;
    repeat_.reset();
    save_shape();
  }
  const std::size_t measured = inputs_.journal.shape_count() - first_shape_count_;
  if (measured >= kMostShapesPerRun || (seconds_left <= 0 && !needs_a_shape_)) return std::nullopt;

  refresh_forecast(seconds_left);
  for (int i = 0; i < kMostRefusals; ++i) {
    std::optional<Shape> shape = survey_.empty() ? source_.next_listed() : std::nullopt;
    // The allowance widens when shape after shape is too dear, as all are for a slow kernel.
    const double share =
        shape ? kLargestShare : std::min(kShapeShare * (1 + i * i / 25.0), kLargestShare);
    if (!shape) shape = next_shape();
    if (!shape) break;
    if (auto request =
            first_round(std::move(*shape), needs_a_shape_ ? 1e9 : seconds_left * share)) {
      first_ = std::move(*request);
      return first_;
    }
  }
  return std::nullopt;
}

std::optional<Request> RacePlanner::repeat_of_leaders() const {
  const double best_us = std::ranges::min(first_us_);
  if (best_us > kSteadyUs) return std::nullopt;
  std::vector<std::size_t> order = indices(first_us_.size());
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return first_us_[i]; });
  Request request{first_.shape, {}, best_us < kSteadyUs / 3 ? 5 : 3};
  for (const std::size_t i : order) {
    if (request.configs.size() == kMostRepeated || first_us_[i] > 1.1 * best_us + 0.3) break;
    request.configs.push_back(first_.configs[i]);
  }
  return request;
}

bool RacePlanner::tell(std::span<const double> latencies_us) {
  if (!repeat_) {
    first_us_.assign(latencies_us.begin(), latencies_us.end());
    repeat_ = repeat_of_leaders();
    if (repeat_) return false;
  } else {
    // The first run is replaced, not averaged in: it was chosen for being low.
    for (std::size_t i = 0; i < latencies_us.size(); ++i) {
      first_us_[std::ranges::find(first_.configs, repeat_->configs[i]) - first_.configs.begin()] =
          latencies_us[i];
    }
    repeat_.reset();
  }
  save_shape();
  return true;
}

void RacePlanner::save_shape() {
  inputs_.journal.add(first_.shape, first_.configs, first_us_);
  needs_a_shape_ = needs_a_shape_ && std::ranges::min(first_us_) == kSkipped;
}

}  // namespace wavetune::detail
