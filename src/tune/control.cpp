#include "tune/control.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "select/numbers.hpp"

namespace wavetune::detail {
namespace {

constexpr double kShareOfTime = 0.015;
constexpr int kRepeats = 3;
/// Long enough to repeat closely, and short enough to be timed often.
constexpr double kIdealUs = 100;
/// The control is chosen among what is measured in this share of the allowance.
constexpr double kChoosingShare = 0.02;
/// On top of the readings' own scatter.
constexpr double kTolerance = 0.08;

std::size_t shapes_in(std::span<const Request> requests) {
  std::set<Shape> shapes;
  for (const Request& request : requests) shapes.insert(request.shape);
  return shapes.size();
}

}  // namespace

Control::Control(Measurer& measurer, Journal& journal, double allowance_s)
    : measurer_(measurer),
      journal_(journal),
      allowance_s_(allowance_s),
      due_s_(measurer.clock_s() + std::min(kChoosingShare * allowance_s, 0.5)) {}

void Control::note(const Request& request, std::span<const double> latencies_us, double cost_s) {
  if (std::ranges::min(latencies_us) >= kSkipped) return;
  open_.requests.push_back(request);
  open_.cost_s += cost_s;
  if (!readings_us_.empty()) return;
  const auto distance = [](double us) { return std::fabs(std::log(us / kIdealUs)); };
  for (std::size_t i = 0; i < latencies_us.size(); ++i) {
    if (latencies_us[i] >= kSkipped) continue;
    if (probe_ && distance(latencies_us[i]) >= distance(probe_us_)) continue;
    probe_ = {request.shape, {request.configs[i]}, kRepeats};
    probe_us_ = latencies_us[i];
  }
}

double Control::slowest_normal_us() const {
  std::vector<double> steps;
  for (std::size_t i = 1; i < readings_us_.size(); ++i) {
    steps.push_back(std::fabs(readings_us_[i] / readings_us_[i - 1] - 1));
  }
  // The lower quartile, which changes of load do not reach unless they are constant.
  const double scatter = steps.size() < 4 ? 0 : quantile(std::move(steps), 0.25);
  // Not the very fastest, which may be a fluke.
  std::vector<double> fastest(std::clamp<std::size_t>(readings_us_.size() / 4, 1, 3));
  std::ranges::partial_sort_copy(readings_us_, fastest);
  return fastest.back() * (1 + kTolerance + 6 * scatter);
}

double Control::read() {
  const double start_s = measurer_.clock_s();
  const auto time_us = [&] {
    return measurer_.measure(probe_->shape, probe_->configs, probe_->repeats).front();
  };
  double reading_us = time_us();
  // One slow reading may be a hiccup.
  if (!readings_us_.empty() && reading_us > slowest_normal_us()) {
    reading_us = std::min(reading_us, time_us());
  }
  due_s_ = start_s + (measurer_.clock_s() - start_s) / kShareOfTime;
  const double before_us = readings_us_.empty() ? 0 : readings_us_.back();
  if (reading_us > kSkipped) {
    // The control itself has failed. Another takes its place, and starts with a clean slate.
    probe_.reset();
    readings_us_.clear();
    for (Stretch& stretch : closed_) stretch.reading_us = 0;
    return 0;
  }
  if (reading_us == kSkipped) return before_us;
  readings_us_.push_back(reading_us);
  return std::max(before_us, reading_us);
}

void Control::attend(double end_s, bool last) {
  if (!probe_ || open_.requests.empty() || (!last && measurer_.clock_s() < due_s_)) return;
  open_.reading_us = read();
  closed_.push_back(std::exchange(open_, {}));
  if (!readings_us_.empty()) repair(end_s);
}

void Control::repair(double end_s) {
  std::vector<Journal::Correction> corrections;
  double normal_us = slowest_normal_us();
  for (Stretch& stretch : closed_) {
    if (stretch.reading_us <= normal_us) continue;
    const double start_s = measurer_.clock_s();
    if (readings_us_.back() > normal_us) break;
    if (stretch.cost_s > std::min(allowance_s_, end_s - start_s)) continue;

    std::vector<Journal::Correction> again;
    for (const Request& request : stretch.requests) {
      again.push_back({request.shape, request.configs,
                       measurer_.measure(request.shape, request.configs, request.repeats)});
    }
    const double reading_us = read();
    if (!probe_) break;
    allowance_s_ -= measurer_.clock_s() - start_s;
    normal_us = slowest_normal_us();
    if (reading_us > normal_us) break;
    worst_us_ = std::max(worst_us_, std::exchange(stretch.reading_us, reading_us));
    repaired_shapes_ += shapes_in(stretch.requests);
    std::ranges::move(again, std::back_inserter(corrections));
  }
  if (!corrections.empty()) journal_.correct(corrections);
}

std::string Control::warning() const {
  if (readings_us_.empty()) return {};
  const double normal_us = slowest_normal_us();
  double worst_us = worst_us_;
  std::size_t left = 0;
  for (const Stretch& stretch : closed_) {
    if (stretch.reading_us <= normal_us) continue;
    left += shapes_in(stretch.requests);
    worst_us = std::max(worst_us, stretch.reading_us);
  }
  if (left + repaired_shapes_ == 0) return {};
  return fmt::format(
      "at times the GPU ran up to {:.0f}% slower, through throttling or another program's load; {} "
      "shapes were measured again{}",
      100 * (worst_us / std::ranges::min(readings_us_) - 1), repaired_shapes_,
      left == 0 ? "" : fmt::format(", and {} could not be, so tune afresh when it is quiet", left));
}

}  // namespace wavetune::detail
