// A measurer that shows what it is doing, so that a fault or a hang can be laid on one config.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fail.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {

/// The measurer that threw this is of no more use: a kernel ruined its context or never ended, or
/// its process died.
class Fault : public Error {
 public:
  explicit Fault(const std::string& cause, std::optional<std::size_t> running = {},
                 bool is_hang = false)
      : Error(cause), suspect(running), hang(is_hang) {}

  /// The config that was running, if that is known.
  std::optional<std::size_t> suspect;
  bool hang;
};

class Watched : public Measurer {
 public:
  /// One launch, or the check of one config.
  struct Step {
    /// Differs from step to step.
    std::uint64_t serial = 0;
    std::size_t config = 0;

    bool operator==(const Step&) const = default;
  };

  /// The step that the GPU is on, if any. Any thread may ask.
  [[nodiscard]] virtual std::optional<Step> step() const { return std::nullopt; }

  /// `prepare` calls the first before a config first runs, and the second with every outcome.
  std::function<void(std::size_t)> on_checking = [](std::size_t) {};
  std::function<void(const ConfigStatus&)> on_checked = [](const ConfigStatus&) {};
};

using WatchedMaker = std::function<std::unique_ptr<Watched>()>;

/// Calls `alarm` on a thread of its own, once for each step that outlasts the limit.
class Watchdog {
 public:
  Watchdog(const Watched& measurer, double limit_s, std::function<void(const Fault&)> alarm)
      : thread_([&measurer, limit_s, alarm = std::move(alarm)](const std::stop_token& stop) {
          watch(measurer, limit_s, alarm, stop);
        }) {}

 private:
  static void watch(const Watched& measurer, double limit_s,
                    const std::function<void(const Fault&)>& alarm, const std::stop_token& stop) {
    // It counts ticks, not time, so that a process that was suspended blames nothing.
    const auto most_ticks = std::max<std::int64_t>(static_cast<std::int64_t>(limit_s * 10), 4);
    const std::chrono::duration<double> tick(limit_s / static_cast<double>(most_ticks));
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    std::optional<Watched::Step> last;
    std::int64_t ticks = 0;
    while (!stopped.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) {
      const std::optional<Watched::Step> step = measurer.step();
      ticks = step && step == last ? ticks + 1 : 0;
      last = step;
      if (ticks == most_ticks) {
        alarm(Fault(fmt::format("still running after {:g} s", limit_s), step->config, true));
      }
    }
  }

  std::jthread thread_;
};

}  // namespace wavetune::detail
