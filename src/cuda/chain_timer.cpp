#include <algorithm>

#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "cuda/timer.hpp"
#include "select/provenance.hpp"

namespace wavetune::detail {
namespace {

constexpr int kShortestChain = 2;
/// The next graph is captured while one runs.
constexpr int kCallsInAGraph = 192;
constexpr std::size_t kMostTrialCalls = 2;

class ChainTimer final : public Timer {
 public:
  explicit ChainTimer(const ChainLength& length) : length_(length) {
    const Call nothing = [](Stream) {};
    gap_us_ = median(chains_us(std::vector(31, &nothing), 1));
  }

  [[nodiscard]] std::string name() const override { return kChainTimer; }

  void adapt_to(std::span<const Call> calls) override {
    std::vector<const Call*> trials;
    double least_us = length_.us;
    for (const Call& call : calls.first(std::min(calls.size(), kMostTrialCalls))) {
      trials.push_back(&call);
    }
    for (const double chain_us : chains_us(trials, 1)) least_us = std::min(least_us, chain_us);
    calls_ = std::clamp(static_cast<int>(length_.us / std::max(least_us, 1.0)), kShortestChain,
                        length_.most_calls);
  }

  std::vector<double> time_us(std::span<const Call* const> calls) override {
    std::vector<double> times_us = chains_us(calls, calls_);
    for (double& time_us : times_us) time_us /= calls_;
    return times_us;
  }

 private:
  /// How long a chain of `length` of each call takes.
  std::vector<double> chains_us(std::span<const Call* const> calls, int length) {
    // A start and an end for each.
    std::vector<std::uint64_t> stamps_ns(2 * calls.size());
    const auto bytes = static_cast<std::int64_t>(stamps_ns.size() * sizeof(std::uint64_t));
    if (stamps_.bytes() < bytes) stamps_ = DeviceMemory(2 * bytes);
    auto* const stamps = reinterpret_cast<std::uint64_t*>(stamps_.data());
    const std::size_t batch = std::max(kCallsInAGraph / length, 1);
    std::vector<Graph> graphs;
    for (std::size_t first = 0; first < calls.size(); first += batch) {
      const std::size_t end = std::min(first + batch, calls.size());
      graphs.emplace_back(stream_, [&](Stream stream) {
        for (std::size_t i = first; i < end; ++i) {
          marker_.stamp(stream, i == first ? nullptr : stamps + 2 * i - 1, stamps + 2 * i);
          for (int link = 0; link < length; ++link) (*calls[i])(stream);
        }
        marker_.stamp(stream, stamps + 2 * end - 1, nullptr);
      });
      graphs.back().launch();
    }
    check(driver().download(stamps_ns.data(), stamps, bytes), "running a kernel");
    std::vector<double> times_us;
    for (std::size_t i = 0; i < stamps_ns.size(); i += 2) {
      const double time_us = static_cast<double>(stamps_ns[i + 1] - stamps_ns[i]) / 1000 - gap_us_;
      times_us.push_back(std::max(time_us, 0.0));
    }
    return times_us;
  }

  ChainLength length_;
  int calls_ = kShortestChain;
  CaptureStream stream_;
  DeviceMemory stamps_;
  /// From one marker to the next with nothing between them.
  double gap_us_ = 0;
};

}  // namespace

std::unique_ptr<Timer> make_chain_timer(const ChainLength& length) {
  return std::make_unique<ChainTimer>(length);
}

}  // namespace wavetune::detail
