// The one interface to whatever runs configs: a CUDA kernel, a Triton kernel or a Python function.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tune/measurer.hpp"

namespace wavetune::detail {

/// The process that threw this cannot measure any more: a kernel ruined its GPU context or never
/// ended, or the process died.
class Fault : public Error {
 public:
  explicit Fault(const std::string& cause, std::optional<std::size_t> running = {},
                 bool is_hang = false)
      : Error(cause), suspect(running), hang(is_hang) {}

  /// The config that was running, if that is known.
  std::optional<std::size_t> suspect;
  bool hang;
};

/// The configs of one kernel, which can be compiled, checked and timed (`measure`). Any of the
/// three may throw Fault; a Supervisor recovers from that.
class Candidates : public Measurer {
 public:
  /// A config, and a shape if the binary is to serve that shape alone.
  using Build = std::pair<std::size_t, Shape>;
  /// Is told a build's position and its result. Once it returns false, no more are started.
  using OnCompiled = std::function<bool(std::size_t, const Resources&, const Failure&)>;

  /// Compiles and loads, roughly in the order given.
  virtual void compile(std::span<const Build> builds, const OnCompiled& done) = 0;

  /// Runs compiled configs, and returns those that fail or give a wrong result.
  virtual std::map<std::size_t, Failure> check(std::span<const std::size_t> configs) = 0;
  /// Whether `check` needs all configs at once, as it does to compare them with each other.
  [[nodiscard]] virtual bool checks_together() const { return false; }

  struct Running {
    /// Differs from launch to launch.
    std::uint64_t serial = 0;
    std::size_t config = 0;

    bool operator==(const Running&) const = default;
  };
  /// Whether they throw Fault themselves for a launch that never ends. If not, a watchdog's thread
  /// asks `running` for the launch that the GPU is on.
  [[nodiscard]] virtual bool notices_hangs() const { return false; }
  [[nodiscard]] virtual std::optional<Running> running() const { return std::nullopt; }

  /// Compiles, then checks.
  std::vector<ConfigStatus> prepare(std::span<const std::size_t> configs,
                                    const KeepGoing& keep_going) final;
  /// Whether the last `prepare` was stopped before it reached all its configs.
  [[nodiscard]] bool left_some_out() const { return left_some_out_; }
  [[nodiscard]] double clock_s() const override { return stopwatch_.seconds(); }

 private:
  Stopwatch stopwatch_;
  bool left_some_out_ = false;
};

using CandidatesMaker = std::function<std::unique_ptr<Candidates>()>;

}  // namespace wavetune::detail
