#include "tune/speed_monitor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

constexpr double kShareOfTime = 0.015;
constexpr std::size_t kProbes = 5;
/// Long enough to repeat closely, and short enough to be timed often.
constexpr double kIdealUs = 50;
/// The probes are chosen among what is measured in this share of the allowance.
constexpr double kChoosingShare = 0.05;
/// On top of the readings' own scatter.
constexpr double kTolerance = 0.08;
/// Chains drive the GPU to its power limit on purpose, and its clock then falls by up to a quarter.
constexpr double kToleranceInChains = 0.35;

std::size_t shapes_in(std::span<const Request> requests) {
  std::set<Shape> shapes;
  for (const Request& request : requests) shapes.insert(request.shape);
  return shapes.size();
}

}  // namespace

SpeedMonitor::SpeedMonitor(Measurer& measurer, Journal& journal, double allowance_s)
    : measurer_(measurer),
      journal_(journal),
      allowance_s_(allowance_s),
      due_s_(measurer.clock_s() + std::min(kChoosingShare * allowance_s, 1.0)) {}

void SpeedMonitor::note(const Request& request, std::span<const double> latencies_us,
                        double cost_s) {
  if (std::ranges::min(latencies_us) >= kSkipped) return;
  open_.requests.push_back(request);
  open_.cost_s += cost_s;
  if (!readings_.empty()) return;
  if (std::ranges::count(probes_, request.shape, &Probe::shape) > 0) return;
  // A config that suits its shape badly waits on single loads, whose latency varies most.
  const auto winner = std::ranges::min_element(latencies_us);
  probes_.push_back({request.shape, request.configs[winner - latencies_us.begin()], *winner});
  if (probes_.size() <= kProbes) return;
  probes_.erase(std::ranges::max_element(probes_, {}, [](const Probe& probe) {
    return std::fabs(std::log(probe.chosen_at_us / kIdealUs));
  }));
}

double SpeedMonitor::slowest_normal() const {
  std::vector<double> steps;
  for (std::size_t i = 1; i < readings_.size(); ++i) {
    steps.push_back(std::fabs(readings_[i] / readings_[i - 1] - 1));
  }
  // The lower quartile, which changes of load do not reach unless they are constant.
  const double scatter = steps.size() < 4 ? 0 : quantile(std::move(steps), 0.25);
  const bool chains = measurer_.subject().provenance.timer == kChainTimer;
  return full_speed() * (1 + (chains ? kToleranceInChains : kTolerance) + 6 * scatter);
}

double SpeedMonitor::full_speed() const {
  // Not the very fastest, which may be flukes.
  return quantile(readings_, 0.1);
}

double SpeedMonitor::time_probes() {
  std::vector<double> ratios;
  for (Probe& probe : probes_) {
    const double time_us = measurer_.measure(probe.shape, {&probe.config, 1}, 1).front();
    if (time_us > kSkipped) return time_us;
    if (time_us == kSkipped) continue;
    if (probe.first_us == 0) probe.first_us = time_us;
    ratios.push_back(time_us / probe.first_us);
  }
  return ratios.empty() ? kSkipped : median(std::move(ratios));
}

double SpeedMonitor::read() {
  const double start_s = measurer_.clock_s();
  double reading = time_probes();
  // One slow reading may be a hiccup.
  if (!readings_.empty() && reading > slowest_normal()) {
    reading = std::min(reading, time_probes());
  }
  due_s_ = start_s + (measurer_.clock_s() - start_s) / kShareOfTime;
  const double before = readings_.empty() ? 0 : readings_.back();
  if (reading > kSkipped) {
    // Others take the probes' places, and start with a clean slate.
    probes_.clear();
    readings_.clear();
    for (Stretch& stretch : closed_) stretch.reading = 0;
    return 0;
  }
  if (reading == kSkipped) return before;
  readings_.push_back(reading);
  return std::max(before, reading);
}

void SpeedMonitor::check_speed(double end_s, bool last) {
  if (probes_.empty() || open_.requests.empty() || (!last && measurer_.clock_s() < due_s_)) return;
  // Where each run costs much, a reading is not worth its part of the budget.
  if (kProbes * measurer_.costs().launch_s > kShareOfTime * std::max(end_s, 10.0)) return;
  open_.reading = read();
  closed_.push_back(std::exchange(open_, {}));
  if (!readings_.empty()) repair(end_s);
}

void SpeedMonitor::repair(double end_s) {
  std::vector<Journal::Correction> corrections;
  double normal = slowest_normal();
  for (Stretch& stretch : closed_) {
    if (stretch.reading <= normal) continue;
    const double start_s = measurer_.clock_s();
    if (readings_.back() > normal) break;
    if (stretch.cost_s > std::min(allowance_s_, end_s - start_s)) continue;

    std::vector<Journal::Correction> again;
    for (const Request& request : stretch.requests) {
      again.push_back({request.shape, request.configs,
                       measurer_.measure(request.shape, request.configs, request.repeats)});
    }
    const double reading = read();
    if (probes_.empty()) break;
    allowance_s_ -= measurer_.clock_s() - start_s;
    normal = slowest_normal();
    if (reading > normal) break;
    worst_ = std::max(worst_, std::exchange(stretch.reading, reading));
    repaired_shapes_ += shapes_in(stretch.requests);
    std::ranges::move(again, std::back_inserter(corrections));
  }
  if (!corrections.empty()) journal_.correct(corrections);
}

std::string SpeedMonitor::warning() const {
  if (readings_.empty()) return {};
  const double normal = slowest_normal();
  double worst = worst_;
  std::size_t left = 0;
  for (const Stretch& stretch : closed_) {
    if (stretch.reading <= normal) continue;
    left += shapes_in(stretch.requests);
    worst = std::max(worst, stretch.reading);
  }
  if (left + repaired_shapes_ == 0) return {};
  return fmt::format(
      "at times the GPU ran up to {:.0f}% slower, through throttling or another program's load; {} "
      "shapes were measured again{}",
      100 * (worst / full_speed() - 1), repaired_shapes_,
      left == 0 ? "" : fmt::format(", and {} could not be, so tune afresh when it is quiet", left));
}

}  // namespace wavetune::detail
