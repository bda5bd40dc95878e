#include "cuda/timer.hpp"

#include <atomic>

#include "cuda/driver.hpp"
#include "cuda/sources.hpp"

namespace wavetune::detail {

Marker::Marker()
    : kernel_(support_kernel(kName, 1)),
      stamp_(support_kernel("wavetune_stamp", 1)),
      last_ns_(sizeof(std::uint64_t)) {
  poison(last_ns_.data(), last_ns_.bytes());
  // With unified addressing, the GPU reaches mapped memory at the host's own address.
  constexpr unsigned kMapped = 2;
  void* data = nullptr;
  check(driver().allocate_host(&data, sizeof(std::uint64_t), kMapped), "pinning host memory");
  reached_.reset(new (data) std::uint64_t(0));
}

void Marker::FreeHost::operator()(std::uint64_t* data) const { driver().free_host(data); }

std::uint64_t Marker::reached() const { return std::atomic_ref(*reached_).load(); }

void Marker::launch(bool after_call) {
  constexpr std::uint64_t kGraceNs = 15'000;
  kernel_.launch({}, nullptr, last_ns_.data(), after_call ? kGraceNs : UINT64_MAX, reached_.get(),
                 ++launched_);
}

void Marker::stamp(Stream stream, std::uint64_t* end_ns, std::uint64_t* start_ns) {
  if (start_ns != nullptr) ++launched_;
  stamp_.launch({}, stream, end_ns, start_ns, reached_.get(), launched_);
}

std::unique_ptr<Timer> make_timer() {
  std::unique_ptr<Timer> timer = make_cupti_timer();
  return timer ? std::move(timer) : make_event_timer();
}

std::vector<double> interleaved_us(Timer& timer, std::span<const Call> calls, int rounds,
                                   Random& random) {
  if (calls.empty()) return {};
  timer.adapt_to(calls);
  std::vector<std::size_t> round = indices(calls.size());
  std::vector<std::size_t> order;
  // The first call is not counted: it brings the inputs into L2 for all the others.
  std::vector<const Call*> queue{&calls.front()};
  for (int i = 0; i < rounds; ++i) {
    random.shuffle(round);
    for (const std::size_t call : round) {
      order.push_back(call);
      queue.push_back(&calls[call]);
    }
  }
  const std::vector<double> times_us = timer.time_us(queue);

  std::vector<std::vector<double>> runs(calls.size());
  for (std::size_t i = 0; i < order.size(); ++i) runs[order[i]].push_back(times_us[i + 1]);
  std::vector<double> medians;
  medians.reserve(runs.size());
  for (std::vector<double>& run : runs) medians.push_back(median(std::move(run)));
  return medians;
}

}  // namespace wavetune::detail
