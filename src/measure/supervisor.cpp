#include "measure/supervisor.hpp"

#include "base/log.hpp"
#include "family/shapes.hpp"
#include "measure/watchdog.hpp"

namespace wavetune::detail {
namespace {

using Kind = Failure::Kind;

constexpr int kMostSuspicions = 3;
/// Faults that no config repeats alone: on one shape, and with no measurement between them.
constexpr int kMostFaultsOnAShape = 2;
constexpr int kMostFaultsInARow = 10;

Failure failure_of(const Fault& fault, const std::string& where) {
  return {fault.hang ? Kind::hang : Kind::fault,
          fmt::format("{} {}: {}", fault.hang ? "hangs" : "faults", where, fault.what())};
}

const char* remedy(bool logged) {
  return logged ? "run it again to go on without that config" : "leave that config out";
}

}  // namespace

Supervisor::Supervisor(CandidatesMaker start, Policy policy)
    : start_(std::move(start)),
      policy_(std::move(policy)),
      inner_(start_()),
      subject_(inner_->subject()),
      log_(subject_, policy_.timeouts) {
  if (policy_.in_worker) return;
  watchdog_ = start_watchdog(*inner_, policy_.timeouts.kernel_s, [this](const Fault& fault) {
    const Failure failure = failure_of(fault, "on the GPU");
    log_warning(fmt::format("the config {} {}. This process cannot stop a kernel; end it, and {}",
                            name_of(*fault.suspect), failure.reason,
                            remedy(record(*fault.suspect, failure))));
  });
}

std::string Supervisor::name_of(std::size_t config) const {
  return fmt::format("[{}]", to_string(subject_.configs[config]));
}

double Supervisor::clock_s() const {
  return (policy_.clock_s ? policy_.clock_s() : Candidates::clock_s()) - lost_s_;
}

void Supervisor::restart() const {
  inner_ = start_();
  unloaded_.merge(std::exchange(loaded_, {}));
  const Subject& now = inner_->subject();
  if (now.device != subject_.device || now.provenance != subject_.provenance) {
    fail("the GPU, the compiler or the timer changed during the run");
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

bool Supervisor::record(std::size_t config, const Failure& failure) {
  const std::scoped_lock lock(failures_mutex_);
  failures_.emplace(config, failure);
  const bool costly = failure.kind == Kind::fault || failure.kind == Kind::hang ||
                      failure.kind == Kind::compiler_hang;
  return costly && policy_.remembers && log_.add(config, failure.reason);
}

void Supervisor::record_since(double since_s, std::size_t config, const Failure& failure) {
  if (!failure || failures().contains(config)) return;
  if (failure.kind == Kind::compiler_hang) lost_s_ += clock_s() - since_s;
  record(config, failure);
}

std::map<std::size_t, Failure> Supervisor::failures() const {
  const std::scoped_lock lock(failures_mutex_);
  return failures_;
}

void Supervisor::compile(std::span<const Build> builds, const OnCompiled& done) try {
  double last_news_s = clock_s();
  inner_->compile(builds, [&](std::size_t at, const Resources& resources, const Failure& failure) {
    unloaded_.erase(builds[at]);
    loaded_.insert(builds[at]);
    record_since(last_news_s, builds[at].first, failure);
    last_news_s = clock_s();
    return done(at, resources, failure);
  });
} catch (const Fault& fault) {
  fail("measuring broke down while no config was running: {}", fault.what());
}

Supervisor::Configs Supervisor::load(std::span<const std::size_t> configs) {
  const auto working = [&] {
    Configs left(configs.begin(), configs.end());
    const std::scoped_lock lock(failures_mutex_);
    std::erase_if(left, [&](std::size_t config) { return failures_.contains(config); });
    return left;
  };
  std::vector<Build> missing;
  for (const std::size_t config : working()) {
    missing.insert(missing.end(), unloaded_.lower_bound({config, {}}),
                   unloaded_.lower_bound({config + 1, {}}));
  }
  if (!missing.empty()) {
    const double start_s = clock_s();
    compile(missing, [](auto&&...) { return true; });
    lost_s_ += clock_s() - start_s;
  }
  return working();
}

bool Supervisor::run(std::span<const std::size_t> configs,
                     const std::function<std::string()>& where, const Work& work) {
  for (int unexplained = 0; unexplained < kMostFaultsOnAShape;) {
    const Configs working = load(configs);
    const double start_s = clock_s();
    try {
      work(working);
      faults_in_a_row_ = 0;
      return true;
    } catch (const Fault& fault) {
      const bool found = find_culprit(working, where(), work, fault);
      lost_s_ += clock_s() - start_s;
      unexplained += found ? 0 : 1;
      if (!found && ++faults_in_a_row_ == kMostFaultsInARow) {
        fail("measuring keeps breaking down, though no config does it alone: {}", fault.what());
      }
    }
  }
  return false;
}

bool Supervisor::find_culprit(Configs configs, const std::string& where, const Work& work,
                              const Fault& fault) {
  if (fault.suspect && (fault.hang || !policy_.in_worker)) {
    blame(*fault.suspect, where, fault);
    return true;
  }
  if (!policy_.in_worker) fail("measuring broke down {}: {}", where, fault.what());

  // Another config may have spoilt the data that the suspect tripped over, so each runs alone.
  restart();
  std::ranges::stable_partition(configs, [&](std::size_t c) { return c == fault.suspect; });
  Configs alone;
  try {
    work(alone);
    for (const std::size_t config : configs) {
      alone = load({&config, 1});
      if (alone.empty()) return true;
      work(alone);
    }
  } catch (const OutOfMemory&) {
    return false;
  } catch (const Fault& again) {
    if (alone.empty()) fail("making the data {} broke down: {}", where, again.what());
    blame(alone.front(), where, again);
    return true;
  }
  // As a race may do. Such a config must not reach a table either.
  if (!fault.suspect || ++suspicions_[*fault.suspect] < kMostSuspicions) return false;
  blame(*fault.suspect, "now and then, last " + where, fault);
  return true;
}

void Supervisor::blame(std::size_t config, const std::string& where, const Fault& fault) {
  // First, so that a GPU that is gone gets no config blamed.
  if (policy_.in_worker) restart();
  const Failure failure = failure_of(fault, where);
  const bool logged = record(config, failure);
  if (!policy_.in_worker) {
    fail("the config {} of {} {}. This process cannot use the GPU any more; {}, or {}",
         name_of(config), subject_.provenance.kernel, failure.reason, remedy(logged),
         policy_.how_to_isolate);
  }
  const std::vector<std::size_t>& groups = policy_.fault_groups;
  for (std::size_t other = 0; other < groups.size(); ++other) {
    if (other == config || groups[other] != groups[config]) continue;
    record(other, {failure.kind,
                   fmt::format("is much like {}, which {}", name_of(config), failure.reason)});
  }
}

std::map<std::size_t, Failure> Supervisor::check(std::span<const std::size_t> configs) {
  std::map<std::size_t, Failure> found;
  double start_s = 0;
  const auto work = [&](const Configs& working) {
    start_s = clock_s();
    found = inner_->check(working);
    costs_ = inner_->costs();
  };
  while (!run(configs, [] { return "when it is checked"; }, work)) {
  }
  for (const auto& [config, failure] : found) record_since(start_s, config, failure);
  found = failures();
  std::erase_if(found,
                [&](const auto& entry) { return std::ranges::count(configs, entry.first) == 0; });
  return found;
}

std::vector<double> Supervisor::measure(const Shape& shape, std::span<const std::size_t> configs,
                                        int repeats) {
  std::vector<double> latencies_us(configs.size());
  const auto work = [&](const Configs& working) {
    const double start_s = clock_s();
    const std::vector<double> times_us = inner_->measure(shape, working, repeats);
    note_cost(times_us, repeats, clock_s() - start_s);
    if (std::ranges::any_of(times_us, [](double time_us) { return time_us > kSkipped; })) {
      for (const auto& [config, failure] : inner_->failures())
        record_since(start_s, config, failure);
    }
    for (std::size_t i = 0, next = 0; i < configs.size(); ++i) {
      const bool ran = next < working.size() && working[next] == configs[i];
      latencies_us[i] = ran ? times_us.at(next++) : std::numeric_limits<double>::infinity();
    }
  };
  const auto where = [&] { return "on " + describe_shape(subject_.family, shape); };
  try {
    if (run(configs, where, work)) return latencies_us;
    faulty_shapes_.insert(shape);
  } catch (const OutOfMemory&) {
    shapes_without_room_.insert(shape);
  }
  std::ranges::fill(latencies_us, kSkipped);
  return latencies_us;
}

void Supervisor::note_cost(std::span<const double> times_us, int repeats, double elapsed_s) {
  if (times_us.empty() || std::ranges::max(times_us) >= kSkipped) return;
  double overhead_s = elapsed_s / repeats;
  for (const double time_us : times_us) overhead_s -= Costs{0}.run_s(time_us);
  // The least, since making a shape's data or a hiccup only ever adds to it.
  overhead_s /= static_cast<double>(times_us.size());
  least_overhead_s_ = std::min(least_overhead_s_.value_or(overhead_s), overhead_s);
}

std::vector<std::string> Supervisor::notes() const {
  std::vector<std::string> notes;
  if (!shapes_without_room_.empty()) {
    notes.push_back(fmt::format("skipped {} shapes for which the GPU had no memory left",
                                shapes_without_room_.size()));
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
