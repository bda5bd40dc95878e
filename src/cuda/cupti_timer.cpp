#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "cuda/driver.hpp"
#include "cuda/timer.hpp"

namespace wavetune::detail {
namespace {

// CUpti_ActivityKind.
constexpr int kCopy = 1;
constexpr int kMemset = 2;
constexpr int kConcurrentKernel = 10;
constexpr std::array kKinds{kConcurrentKernel, kMemset, kCopy};

// Where these fields lie in every version of those three records since CUDA 9.
constexpr std::size_t kStartOffset = 16;
constexpr std::size_t kEndOffset = 24;
constexpr std::size_t kKernelNameOffset = 104;

constexpr std::size_t kBufferBytes = 1 << 20;

using GiveBuffer = void (*)(std::byte**, std::size_t*, std::size_t*);
using TakeBuffer = void (*)(void*, unsigned, std::byte*, std::size_t, std::size_t);

struct Cupti {
  SharedLibrary library;

  int (*register_callbacks)(GiveBuffer, TakeBuffer) = library["cuptiActivityRegisterCallbacks"];
  int (*enable)(int) = library["cuptiActivityEnable"];
  int (*disable)(int) = library["cuptiActivityDisable"];
  int (*flush)(unsigned) = library["cuptiActivityFlushAll"];
  int (*next_record)(std::byte*, std::size_t, std::byte**) = library["cuptiActivityGetNextRecord"];
};

const Cupti& cupti() {
  static const Cupti kApi{toolkit_library("libcupti")};
  return kApi;
}

struct Activity {
  std::uint64_t start_ns;
  std::uint64_t end_ns;
  bool is_marker;
};

/// CUPTI's callbacks take no user pointer, and may run on its own thread.
struct Trace {
  std::atomic<bool> in_use{false};
  std::mutex mutex;
  std::vector<Activity> activities;
};

Trace& trace() {
  static auto* const kTrace = new Trace;  // CUPTI may deliver a buffer during exit.
  return *kTrace;
}

template <typename Field>
Field field(const std::byte* record, std::size_t offset) {
  Field value;
  std::memcpy(static_cast<void*>(&value), record + offset, sizeof value);
  return value;
}

void give_buffer(std::byte** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = new std::byte[kBufferBytes];
  *bytes = kBufferBytes;
  *most_records = 0;
}

void take_buffer(void* /*context*/, unsigned /*stream*/, std::byte* buffer, std::size_t /*bytes*/,
                 std::size_t used_bytes) {
  const std::scoped_lock lock(trace().mutex);
  for (std::byte* record = nullptr; cupti().next_record(buffer, used_bytes, &record) == 0;) {
    const int kind = field<int>(record, 0);
    if (std::ranges::count(kKinds, kind) == 0) continue;
    const char* name =
        kind == kConcurrentKernel ? field<const char*>(record, kKernelNameOffset) : nullptr;
    trace().activities.push_back({field<std::uint64_t>(record, kStartOffset),
                                  field<std::uint64_t>(record, kEndOffset),
                                  name != nullptr && std::strcmp(name, Marker::kName) == 0});
  }
  delete[] buffer;
}

/// All that has finished since the last call, by start time.
std::vector<Activity> collect() {
  check(driver().synchronize(), "running a kernel");
  cupti().flush(1);
  const std::scoped_lock lock(trace().mutex);
  std::vector<Activity> activities = std::exchange(trace().activities, {});
  std::ranges::sort(activities, {}, &Activity::start_ns);
  return activities;
}

class CuptiTimer final : public Timer {
 public:
  CuptiTimer() {
    if (trace().in_use.exchange(true)) fail("CUPTI is in use");
    bool enabled = api_.register_callbacks(give_buffer, take_buffer) == 0;
    for (const int kind : kKinds) enabled = enabled && api_.enable(kind) == 0;
    if (!enabled) {
      release();
      fail("CUPTI refused to trace");
    }
  }

  CuptiTimer(const CuptiTimer&) = delete;
  CuptiTimer& operator=(const CuptiTimer&) = delete;
  ~CuptiTimer() override { release(); }

  [[nodiscard]] std::string name() const override { return "cupti"; }

  std::vector<double> time_us(std::span<const Call* const> calls) override {
    collect();
    for (std::size_t i = 0; i < calls.size(); ++i) {
      marker_.launch(i > 0);
      (*calls[i])(nullptr);
    }

    std::vector<double> times_us;
    std::uint64_t counted_to_ns = 0;
    for (const Activity& activity : collect()) {
      if (activity.is_marker) {
        times_us.push_back(0);
      } else if (!times_us.empty() && activity.end_ns > counted_to_ns) {
        // Kernels of one call may overlap; the overlap counts once.
        const std::uint64_t from_ns = std::max(activity.start_ns, counted_to_ns);
        times_us.back() += static_cast<double>(activity.end_ns - from_ns) / 1000;
        counted_to_ns = activity.end_ns;
      }
    }
    if (times_us.size() != calls.size()) {
      fail("CUPTI traced {} of {} calls; is another profiler attached?", times_us.size(),
           calls.size());
    }
    return times_us;
  }

 private:
  void release() const {
    for (const int kind : kKinds) api_.disable(kind);
    api_.flush(1);
    trace().in_use = false;
  }

  const Cupti& api_ = cupti();
};

}  // namespace

std::unique_ptr<Timer> make_cupti_timer() {
  try {
    auto timer = std::make_unique<CuptiTimer>();
    // Some virtual machines and debuggers let tracing start and then deliver nothing.
    const Call nothing = [](Stream) {};
    timer->time_us(std::array{&nothing});
    return timer;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace wavetune::detail
