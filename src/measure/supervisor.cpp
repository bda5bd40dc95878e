#include "measure/supervisor.hpp"

#include <cstdio>

#include "family/shapes.hpp"
#include "measure/worker.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostStrikes = 3;
/// Faults that no config repeats alone: on one shape, and with no measurement between them.
constexpr int kMostFaultsOnAShape = 2;
constexpr int kMostFaultsInARow = 10;

Failure failure_of(const Fault& fault, const std::string& where) {
  return {fault.hang ? Failure::Kind::hang : Failure::Kind::fault,
          fmt::format("{} {}: {}", fault.hang ? "hangs" : "faults", where, fault.what())};
}

}  // namespace

Supervisor::Supervisor(const Family& family, const std::vector<Config>& configs, WatchedMaker make,
                       const Terms& terms)
    : make_(std::move(make)),
      terms_(terms),
      inner_(terms.in_worker ? start_worker(family, configs, make_, terms.timeouts.kernel_s)
                             : make_()) {
  subject_ = inner_->subject();
  if (terms.remembers) log_.emplace(subject_, terms.timeouts);
  if (!terms.in_worker) {
    watchdog_.emplace(*inner_, terms.timeouts.kernel_s,
                      [this](const Fault& fault) { report_hang(fault); });
  }
}

void Supervisor::restart() const {
  inner_ = start_worker(subject_.family, subject_.configs, make_, terms_.timeouts.kernel_s);
  loaded_.clear();
  runs_ = 0;
  const Subject& now = inner_->subject();
  if (now.device != subject_.device || now.provenance != subject_.provenance) {
    fail("the GPU, the compiler or the timer changed during the run");
  }
}

void Supervisor::off_the_clock(double since_s, const std::function<void()>& work) {
  work();
  lost_s_ += clock_s() - since_s;
}

void Supervisor::bury(std::size_t config, const Failure& failure) {
  const std::scoped_lock lock(dead_mutex_);
  dead_.emplace(config, failure);
}

Failure Supervisor::convict(std::size_t config, const Fault& fault, const std::string& where) {
  // First, so that a GPU that is gone gets no config blamed.
  if (terms_.in_worker) restart();
  Failure failure = failure_of(fault, where);
  const bool kept = log_ && log_->add(config, failure.reason);
  if (terms_.in_worker) return failure;
  fail("the config [{}] {}. This process started CUDA before tuning, so it cannot recover; {}",
       to_string(subject_.configs[config]), failure.reason,
       kept ? "run it again to go on without that config" : "leave that config out");
}

void Supervisor::report_hang(const Fault& fault) {
  const std::size_t config = fault.suspect.value();
  const Failure failure = failure_of(fault, "on the GPU");
  const bool kept = log_ && log_->add(config, failure.reason);
  bury(config, failure);
  const std::string text = fmt::format(
      "wavetune: the config [{}] {}. This process started CUDA before tuning, so it cannot stop a "
      "kernel; end it, and {}\n",
      to_string(subject_.configs[config]), failure.reason,
      kept ? "run it again to go on without that config" : "leave that config out");
  std::fputs(text.c_str(), stderr);
}

std::vector<ConfigStatus> Supervisor::prepare(std::span<const std::size_t> configs,
                                              const KeepGoing& keep_going) {
  std::vector<ConfigStatus> outcomes;
  std::vector<std::size_t> left(configs.begin(), configs.end());
  for (bool going = true; going && !left.empty();) {
    std::optional<std::size_t> checking;
    double last_news_s = clock_s();
    inner_->on_checking = [&](std::size_t config) {
      checking = config;
      last_news_s = clock_s();
      ++runs_;
    };
    inner_->on_checked = [&](const ConfigStatus& outcome) {
      outcomes.push_back(outcome);
      checking.reset();
      if (!outcome.failure) loaded_.insert(outcome.config);
      if (outcome.failure.kind == Failure::Kind::compiler_hang) {
        lost_s_ += clock_s() - last_news_s;
        if (log_) log_->add(outcome.config, outcome.failure.reason);
      }
      last_news_s = clock_s();
    };
    try {
      inner_->prepare(left, [&](std::size_t) {
        going =
            keep_going(std::ranges::count_if(outcomes, std::logical_not(), &ConfigStatus::failure));
        return going;
      });
      break;
    } catch (const Fault& fault) {
      if (!checking) fail("measuring broke down while no config was running: {}", fault.what());
      off_the_clock(last_news_s, [&] { outcomes.push_back(settle_check(*checking, fault)); });
    }
    for (const ConfigStatus& outcome : outcomes) std::erase(left, outcome.config);
  }
  return outcomes;
}

ConfigStatus Supervisor::settle_check(std::size_t config, const Fault& fault) {
  if (fault.hang || runs_ == 1 || !terms_.in_worker) {
    return {config, {}, convict(config, fault, "when it is checked")};
  }
  // An earlier config may have spoilt the data that this one tripped over.
  restart();
  return prepare(std::array{config}, [](std::size_t) { return true; }).at(0);
}

std::vector<std::size_t> Supervisor::load(std::span<const std::size_t> configs) {
  while (true) {
    std::vector<std::size_t> alive;
    std::vector<std::size_t> missing;
    std::unique_lock lock(dead_mutex_);
    for (const std::size_t config : configs) {
      if (!dead_.contains(config)) (loaded_.contains(config) ? alive : missing).push_back(config);
    }
    lock.unlock();
    if (missing.empty()) return alive;
    off_the_clock(clock_s(), [&] {
      for (const ConfigStatus& outcome : prepare(missing, [](std::size_t) { return true; })) {
        if (outcome.failure) bury(outcome.config, outcome.failure);
      }
    });
  }
}

bool Supervisor::fits(const Shape& shape) const {
  try {
    return inner_->fits(shape);
  } catch (const Fault&) {
    restart();  // Something killed the worker while it was idle.
    return inner_->fits(shape);
  }
}

std::vector<double> Supervisor::measure(const Shape& shape, std::span<const std::size_t> configs,
                                        int repeats) {
  std::vector<double> latencies_us(configs.size(), kSkipped);
  for (int unexplained = 0; unexplained < kMostFaultsOnAShape;) {
    const std::vector<std::size_t> alive = load(configs);
    const double start_s = clock_s();
    try {
      ++runs_;
      const std::vector<double> times_us = inner_->measure(shape, alive, repeats);
      faults_in_a_row_ = 0;
      for (std::size_t i = 0, next = 0; i < configs.size(); ++i) {
        const bool ran = next < alive.size() && alive[next] == configs[i];
        latencies_us[i] = ran ? times_us[next++] : std::numeric_limits<double>::infinity();
      }
      return latencies_us;
    } catch (const OutOfMemory&) {
      starved_shapes_.insert(shape);
      return latencies_us;
    } catch (const Fault& fault) {
      off_the_clock(start_s, [&] {
        if (settle_batch(shape, alive, repeats, fault)) return;
        ++unexplained;
        if (++faults_in_a_row_ == kMostFaultsInARow) {
          fail("measuring keeps breaking down, though no config does it alone: {}", fault.what());
        }
      });
    }
  }
  faulty_shapes_.insert(shape);
  return latencies_us;
}

bool Supervisor::settle_batch(const Shape& shape, std::vector<std::size_t> configs, int repeats,
                              const Fault& fault) {
  const std::string where = "on " + describe_shape(subject_.family, shape);
  if (fault.suspect && (fault.hang || !terms_.in_worker)) {
    bury(*fault.suspect, convict(*fault.suspect, fault, where));
    return true;
  }
  if (!terms_.in_worker) fail("measuring broke down {}: {}", where, fault.what());

  restart();
  std::ranges::stable_partition(configs, [&](std::size_t c) { return c == fault.suspect; });
  std::optional<std::size_t> alone;
  try {
    inner_->measure(shape, {}, 1);
    for (const std::size_t config : configs) {
      const std::vector<std::size_t> one = load(std::array{config});
      if (one.empty()) return true;
      alone = config;
      inner_->measure(shape, one, repeats);
    }
  } catch (const OutOfMemory&) {
    return false;
  } catch (const Fault& again) {
    if (!alone) fail("making the data {} broke down: {}", where, again.what());
    bury(*alone, convict(*alone, again, where));
    return true;
  }
  // As a race may do. Such a config must not reach a table either.
  if (!fault.suspect || ++strikes_[*fault.suspect] < kMostStrikes) return false;
  bury(*fault.suspect, convict(*fault.suspect, fault, "now and then, last " + where));
  return true;
}

std::map<std::size_t, Failure> Supervisor::failures() const {
  const std::scoped_lock lock(dead_mutex_);
  return dead_;
}

std::vector<std::string> Supervisor::notes() const {
  std::vector<std::string> notes;
  if (!starved_shapes_.empty()) {
    notes.push_back(fmt::format("skipped {} shapes for which the GPU had no memory left",
                                starved_shapes_.size()));
  }
  if (!faulty_shapes_.empty()) {
    notes.push_back(fmt::format("skipped {} shapes after faults that no config repeats alone",
                                faulty_shapes_.size()));
  }
  if (lost_s_ >= 1) {
    notes.push_back(fmt::format("faults and hangs took {:.0f} s on top of the budget", lost_s_));
  }
  return notes;
}

}  // namespace wavetune::detail
