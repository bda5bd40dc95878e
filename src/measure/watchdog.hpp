// Notices a launch that never ends.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/fail.hpp"
#include "measure/candidates.hpp"

namespace wavetune::detail {

/// The thread calls `alarm` once for each launch that outlasts the limit.
inline std::jthread start_watchdog(const Candidates& candidates, double limit_s,
                                   std::function<void(const Fault&)> alarm) {
  if (candidates.notices_hangs()) return {};
  return std::jthread(
      [&candidates, limit_s, alarm = std::move(alarm)](const std::stop_token& stop) {
        // It counts ticks, not time, so that a process that was suspended blames nothing.
        const auto most_ticks = std::max<std::int64_t>(static_cast<std::int64_t>(limit_s * 10), 4);
        const std::chrono::duration<double> tick(limit_s / static_cast<double>(most_ticks));
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any stopped;
        std::optional<Candidates::Running> last;
        std::int64_t ticks = 0;
        while (!stopped.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) {
          const std::optional<Candidates::Running> launch = candidates.running();
          ticks = launch && launch == last ? ticks + 1 : 0;
          last = launch;
          if (ticks == most_ticks) {
            alarm(Fault(fmt::format("still running after {:g} s", limit_s), launch->config, true));
          }
        }
      });
}

}  // namespace wavetune::detail
