#include "cuda/driver.hpp"
#include "cuda/sources.hpp"
#include "cuda/timer.hpp"

namespace wavetune::detail {
namespace {

/// Few enough that the launch queue never fills while the stream is held.
constexpr std::size_t kBatchCalls = 64;
/// Well above the host's time to queue one call, its marker and its events.
constexpr unsigned long long kHoldNsPerCall = 40'000;

struct DestroyEvent {
  void operator()(void* event) const { driver().destroy_event(event); }
};

class EventTimer final : public Timer {
 public:
  EventTimer() : hold_(support_kernel("wavetune_hold", 1)) {
    for (auto& slot : events_) {
      void* event = nullptr;
      check(driver().create_event(&event, 0), "creating an event");
      slot.reset(event);
    }
    const Call nothing = [](Stream) {};
    event_us_ = median(intervals_us(std::vector(kBatchCalls, &nothing)));
  }

  [[nodiscard]] std::string name() const override { return "events"; }

  std::vector<double> time_us(std::span<const Call* const> calls) override {
    std::vector<double> times_us;
    for (std::size_t first = 0; first < calls.size(); first += kBatchCalls) {
      const auto batch = calls.subspan(first, std::min(kBatchCalls, calls.size() - first));
      for (const double interval_us : intervals_us(batch)) {
        times_us.push_back(std::max(interval_us - event_us_, 0.0));
      }
    }
    return times_us;
  }

 private:
  std::vector<double> intervals_us(std::span<const Call* const> calls) {
    const Driver& api = driver();
    hold_.launch({}, nullptr, kHoldNsPerCall * (calls.size() + 1));
    for (std::size_t i = 0; i < calls.size(); ++i) {
      marker_.launch(i > 0);
      check(api.record_event(events_[2 * i].get(), nullptr), "recording an event");
      (*calls[i])(nullptr);
      check(api.record_event(events_[2 * i + 1].get(), nullptr), "recording an event");
    }
    check(api.synchronize(), "running a kernel");
    std::vector<double> intervals;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      float ms = 0;
      check(api.elapsed_ms(&ms, events_[2 * i].get(), events_[2 * i + 1].get()),
            "reading an event");
      intervals.push_back(ms * 1000.0);
    }
    return intervals;
  }

  CompiledKernel hold_;
  std::array<std::unique_ptr<void, DestroyEvent>, 2 * kBatchCalls> events_;
  /// What two events read with nothing between them.
  double event_us_ = 0;
};

}  // namespace

std::unique_ptr<Timer> make_event_timer() { return std::make_unique<EventTimer>(); }

}  // namespace wavetune::detail
