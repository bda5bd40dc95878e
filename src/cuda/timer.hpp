// The time that GPU work takes: alone, or back to back in a graph.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/numbers.hpp"
#include "cuda/memory.hpp"

namespace wavetune::detail {

/// Starts one or more kernels on a stream.
using Call = std::function<void(Stream)>;

/// Goes before each timed call or chain, and tells the host how far the GPU has come.
class Marker {
 public:
  static constexpr const char* kName = "wavetune_marker";

  Marker();
  /// Lets the GPU idle after a long call for about as long as it ran, which keeps it under its
  /// power limit. `after_call` is false for the first marker of a queue.
  void launch(bool after_call);
  /// Stores the GPU's time, in nanoseconds, as the end of the chain before and as the start of the
  /// next. Either may be null; with no next chain, this is not counted as a marker.
  void stamp(Stream stream, std::uint64_t* end_ns, std::uint64_t* start_ns);

  /// Markers are numbered from 1: the last that was launched, and the last that the GPU reached.
  [[nodiscard]] std::uint64_t launched() const { return launched_; }
  /// From any thread, and also after a fault.
  [[nodiscard]] std::uint64_t reached() const;

 private:
  struct FreeHost {
    void operator()(std::uint64_t* data) const;
  };

  CompiledKernel kernel_;
  CompiledKernel stamp_;
  DeviceMemory last_ns_;
  std::unique_ptr<std::uint64_t, FreeHost> reached_;
  std::uint64_t launched_ = 0;
};

class Timer {
 public:
  virtual ~Timer() = default;

  [[nodiscard]] virtual std::string name() const = 0;

  /// Is shown the calls that will be timed next, and may run the first few.
  virtual void adapt_to(std::span<const Call> /*calls*/) {}

  /// Runs the calls in order. Returns how long the GPU worked on each, in microseconds.
  virtual std::vector<double> time_us(std::span<const Call* const> calls) = 0;

  /// One is launched before each call.
  [[nodiscard]] const Marker& marker() const { return marker_; }

 protected:
  Marker marker_;
};

/// Reads the kernels' own start and end stamps. Null when CUPTI is not installed or another
/// profiler holds it. One at a time may exist in a process.
std::unique_ptr<Timer> make_cupti_timer();

/// Brackets each call with events in a queue that is filled ahead. Needs only the driver, but
/// reads longer than the kernel ran, by a launch latency that is about the same for every call.
std::unique_ptr<Timer> make_event_timer();

/// A chain lasts about this long, but has at least two calls.
struct ChainLength {
  double us = 80;
  int most_calls = 8;
};

/// Times each call as an engine runs it: several times back to back in a captured graph, with no
/// pause. Launch gaps, overlap and the power limit all count.
std::unique_ptr<Timer> make_chain_timer(const ChainLength& length = {});

/// For calls that are timed alone: CUPTI where it works, else events.
std::unique_ptr<Timer> make_timer();

/// The median over `rounds` rounds of each call. Each round runs every call once, in a new random
/// order, so that drifting clocks and neighbours in the queue favour none.
std::vector<double> interleaved_us(Timer& timer, std::span<const Call> calls, int rounds,
                                   Random& random);

}  // namespace wavetune::detail
