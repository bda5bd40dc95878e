#include "tune/tuner.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "fit/class_fit.hpp"
#include "fit/fit.hpp"
#include "fit/scoring.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "tune/fault_log.hpp"
#include "tune/forecast.hpp"
#include "tune/search.hpp"
#include "tune/shape_source.hpp"
#include "tune/speed_monitor.hpp"
#include "tune/study.hpp"

namespace wavetune::detail {
namespace {

/// When each stage must end, as shares of the budget. The gaps are for fitting and saving.
constexpr double kCompileEnd = 0.45;
constexpr double kMeasureEnd = 0.86;
constexpr double kScoreEnd = 0.97;
/// The most that goes on measuring bad stretches again.
constexpr double kRepairShare = 0.25;

/// In a row.
constexpr std::size_t kMostSkippedShapes = 500;
constexpr std::size_t kMostScoredShapes = 200;
/// A config forecast to be this much slower than the best is left out of a scoring search.
constexpr double kHopeless = 1.6;

class Run {
 public:
  Run(Measurer& measurer, const TuneOptions& options)
      : measurer_(measurer),
        options_(options),
        subject_(measurer.subject()),
        study_(subject_, options) {}

  TuneOutcome execute() {
    const Journal& journal = study_.journal();
    const std::size_t reused = journal.shape_count();
    check_workload();
    untried_ = study_.candidates();
    drop_logged_faults();
    const std::size_t configs = untried_.size();
    Recording recording;
    Table table;
    std::string set_aside;
    // A table is made again without a config that is lost while it is scored.
    do {
      // A second turn is needed only if all that time allowed to compile is lost on the way.
      while (ready().empty()) {
        prepare();
        measure();
      }
      if (!options_.recording.empty()) recording = journal.recording(ready());
      table = study_.fit(&set_aside);
      score(table);
    } while (drop_new_failures());
    if (!untried_.empty()) {
      warnings_.insert(
          warnings_.begin(),
          fmt::format(
              "the budget left time to compile only {} of {} configs; run again to add more",
              configs - untried_.size(), configs));
    }
    for (const std::string& text : {set_aside, describe_classes(table)}) {
      if (!text.empty()) warnings_.push_back(text);
    }
    std::ranges::copy(measurer_.notes(), std::back_inserter(warnings_));
    if (journal.lost_some()) {
      warnings_.push_back(fmt::format("could not keep the measurements in {} for a later run",
                                      cache_folder().string()));
    }
    if (!options_.recording.empty()) write_file(options_.recording, to_csv(recording));
    return {{make_selector(std::move(table)), std::move(dropped_), std::move(warnings_),
             journal.shape_count() - reused, reused, measurer_.clock_s()},
            std::move(failure_kinds_)};
  }

 private:
  [[nodiscard]] const std::vector<std::size_t>& ready() const { return study_.inputs().ready; }

  [[nodiscard]] double seconds_until(double share) const {
    return share * options_.budget_s - measurer_.clock_s();
  }

  void report(std::string_view stage, double seconds_left) const {
    if (!options_.progress) return;
    seconds_left = std::max(seconds_left, 0.0);
    const double spent_s = measurer_.clock_s();
    options_.progress({stage, spent_s / (spent_s + seconds_left + 1e-9), seconds_left});
  }

  void drop(std::size_t config, const Failure& failure) {
    dropped_.push_back({subject_.configs[config], failure.reason});
    failure_kinds_.push_back(failure.kind);
  }

  void drop_logged_faults() {
    const FaultLog log(subject_, timeouts_of(options_));
    for (const auto& [config, failure] : log.read()) {
      if (std::erase(untried_, config) == 0) continue;
      drop(config, {Failure::Kind::on_record,
                    fmt::format("{} (in an earlier run; to try it again, delete {})", failure,
                                log.path().string())});
    }
  }

  /// Whether there were new ones.
  bool drop_new_failures() {
    const std::size_t before = dropped_.size();
    for (const auto& [config, failure] : measurer_.failures()) {
      if (study_.withdraw(config)) drop(config, failure);
    }
    return dropped_.size() > before;
  }

  void prepare() {
    if (untried_.empty()) {
      fail("none of the {} configs works; [{}]: {}", dropped_.size(),
           to_string(dropped_.front().config), dropped_.front().reason);
    }
    const std::vector<ConfigStatus> outcomes = measurer_.prepare(untried_, [&](std::size_t usable) {
      report("compiling", seconds_until(1));
      return usable == 0 || seconds_until(kCompileEnd) > 0;
    });
    if (outcomes.empty()) fail("no config could be compiled");
    for (const ConfigStatus& outcome : outcomes) {
      std::erase(untried_, outcome.config);
      if (!outcome.failure) {
        study_.admit(outcome.config, outcome.resources);
      } else {
        drop(outcome.config, outcome.failure);
      }
    }
  }

  void check_workload() {
    const auto too_large = std::ranges::count_if(
        options_.workload,
        [&](const WeightedShape& entry) { return !measurer_.fits(entry.shape); });
    if (too_large > 0) {
      warnings_.push_back(fmt::format(
          "{} of the given shapes exceed the memory limit and were not measured", too_large));
    }
  }

  /// The first request is made before anyone knows what a run costs. So one config goes ahead, and
  /// those for which the time will not do are skipped.
  std::vector<double> carry_out(const Request& request, double end_s) {
    std::span<const std::size_t> configs = request.configs;
    if (std::exchange(cost_known_, true) || configs.size() == 1) {
      return measurer_.measure(request.shape, configs, request.repeats);
    }
    std::vector<double> latencies_us =
        measurer_.measure(request.shape, configs.first(1), request.repeats);
    // A second is allowed in any case, as a table needs its first shape.
    const double runs = std::max(end_s - measurer_.clock_s(), 1.0) / measurer_.costs().launch_s;
    const double more =
        std::clamp(runs / request.repeats, 1.0, static_cast<double>(configs.size() - 1));
    std::ranges::copy(
        measurer_.measure(request.shape, configs.subspan(1, static_cast<std::size_t>(more)),
                          request.repeats),
        std::back_inserter(latencies_us));
    latencies_us.resize(configs.size(), kSkipped);
    return latencies_us;
  }

  void measure() {
    study_.set_limits({[this](const Shape& shape) { return measurer_.fits(shape); },
                       [this] { return measurer_.costs(); },
                       [this] { return measurer_.clock_s(); }});
    SpeedMonitor monitor(measurer_, study_.journal(), kRepairShare * options_.budget_s);
    // A planner that refits shows what the two fits after it will take: much, with a long journal
    // and few cores.
    double longest_ask_s = 0;
    const auto end_s = [&] {
      return std::min(kMeasureEnd * options_.budget_s,
                      kScoreEnd * options_.budget_s - 4 * longest_ask_s);
    };
    for (std::size_t fruitless = 0; fruitless < kMostSkippedShapes;) {
      const double before_s = measurer_.clock_s();
      const auto request = study_.ask(end_s() - before_s);
      if (!request) break;
      const double asked_s = measurer_.clock_s();
      longest_ask_s = std::max(longest_ask_s, asked_s - before_s);
      const std::vector<double> latencies_us = carry_out(*request, end_s());
      monitor.note(*request, latencies_us, measurer_.clock_s() - asked_s);
      if (study_.tell(latencies_us)) {
        monitor.check_speed(end_s());
        drop_new_failures();
      }
      fruitless = std::ranges::min(latencies_us) == kSkipped ? fruitless + 1 : 0;
      report("measuring", seconds_until(1));
    }
    monitor.check_speed(end_s(), true);
    if (std::string slowed = monitor.warning(); !slowed.empty()) warnings_.push_back(slowed);
    drop_new_failures();
  }

  /// Searches new shapes, and times each pick beside the winner. The table is not fitted again
  /// afterwards, so that its score is its own; the next run uses these shapes.
  void score(Table& table) {
    const PlanInputs& inputs = study_.inputs();
    const double end_s =
        std::min(kScoreEnd * options_.budget_s,
                 measurer_.clock_s() + (kScoreEnd - kMeasureEnd) * options_.budget_s);
    if (measurer_.clock_s() >= end_s) return;
    const PreparedTable prepared(table);
    const auto in_subject = match_configs(table.configs, subject_.configs);
    const Forecast forecast(inputs);
    ShapeSource source(inputs, options_.workload);
    const std::size_t failures = measurer_.failures().size();
    std::vector<Outcome> outcomes;
    for (std::size_t draws = 0;
         draws < 2 * kMostScoredShapes && outcomes.size() < kMostScoredShapes; ++draws) {
      const std::optional<Shape> shape = source.next();
      if (!shape) break;
      const std::size_t picked = in_subject[prepared.pick(*shape).config].value();
      const std::vector<double> times_us = forecast.times_us(*shape);
      const double best_us = least_known(times_us);
      std::vector<std::size_t> runners;
      double cost_s = inputs.limits.costs().run_s(best_us) * 40 * repeats_for(best_us) / 3;
      for (std::size_t i = 0; i < ready().size(); ++i) {
        if (times_us[i] > kHopeless * best_us && ready()[i] != picked) continue;
        runners.push_back(ready()[i]);
        cost_s += inputs.limits.costs().run_s(times_us[i]);
      }
      if (measurer_.clock_s() + 1.5 * cost_s > end_s) continue;

      const SearchResult found = search(measurer_, *shape, runners);
      study_.observe(*shape, runners, found.latencies_us);
      outcomes.push_back(time_beside_best(measurer_, *shape, picked, runners, found));
      if (measurer_.failures().size() > failures) return;
      report("scoring", end_s - measurer_.clock_s());
    }
    if (const Score score = summarise(outcomes); score.shapes > 0) {
      table.held_out = score;
      table.held_out_method = "new shapes, against a search of the configs";
    }
  }

  Measurer& measurer_;
  const TuneOptions& options_;
  const Subject& subject_;
  Study study_;
  /// The configs that have not been compiled yet, in the order in which they will be.
  std::vector<std::size_t> untried_;
  bool cost_known_ = false;
  std::vector<DroppedConfig> dropped_;
  std::vector<Failure::Kind> failure_kinds_;
  std::vector<std::string> warnings_;
};

}  // namespace

void validate_options(const TuneOptions& options, const Family& family) {
  validate_family(family);
  validate_options(static_cast<const FitOptions&>(options), family);
  if (!(options.budget_s > 0 && options.budget_s <= 1e7)) {
    reject("the budget must be above 0 and at most 10^7 seconds, not {}", options.budget_s);
  }
  if (options.intervals < 1 || options.intervals > 64) {
    reject("the number of intervals must be from 1 to 64, not {}", options.intervals);
  }
  for (const auto& [what, seconds] :
       {std::pair{"kernel", options.kernel_timeout_s}, {"compile", options.compile_timeout_s}}) {
    if (!(seconds >= 0.01 && seconds <= 1e7)) {
      reject("the {} timeout must be from 0.01 to 10^7 seconds, not {}", what, seconds);
    }
  }
  if (const double skew = options.routing_skew.value_or(0); !(skew >= 0 && skew <= 10)) {
    reject("the routing skew must be from 0 to 10, not {}", skew);
  }
  if (options.memory_limit_bytes <= 0) reject("the memory limit must be above 0");
  if (!options.recording.empty()) require_writable(options.recording);
}

TuneOutcome run_tuner(Measurer& measurer, const TuneOptions& options) {
  const Subject& subject = measurer.subject();
  validate_options(options, subject.family);
  validate_configs(subject.family, subject.configs);
  const auto first_equal = match_configs(subject.configs, subject.configs);
  for (std::size_t i = 0; i < first_equal.size(); ++i) {
    if (first_equal[i] != i)
      reject("the config [{}] is listed twice", to_string(subject.configs[i]));
  }
  return Run(measurer, options).execute();
}

}  // namespace wavetune::detail
