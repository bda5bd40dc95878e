// What the tuner asks of whatever runs the kernel.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/device.hpp"
#include "select/provenance.hpp"
#include "tune/failure.hpp"
#include "wavetune/config.hpp"
#include "wavetune/error.hpp"
#include "wavetune/family.hpp"

namespace wavetune::detail {

/// The thing being tuned. Elsewhere a config is an index into `configs`.
struct Subject {
  Family family;
  Device device;
  Provenance provenance;
  std::vector<Config> configs;
};

/// What became of one config when it was compiled and checked.
struct ConfigStatus {
  std::size_t config = 0;
  Resources resources;
  Failure failure;
};

/// A latency that says that a config was not run, which is nothing against it. It sorts after every
/// real one, and is not recorded.
constexpr double kSkipped = std::numeric_limits<double>::max();

/// The GPU had no room for an allocation.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Costs {
  /// The least that a run takes: the host's time for a launch.
  double launch_s = 12e-6;

  /// A run of this length, with its launch and the idle time after it.
  [[nodiscard]] double run_s(double latency_us) const { return 2e-6 * latency_us + launch_s; }
};

class Measurer {
 public:
  /// Told how many configs are usable so far; returns false to leave the rest for another time.
  using KeepGoing = std::function<bool(std::size_t usable)>;

  virtual ~Measurer() = default;

  [[nodiscard]] virtual const Subject& subject() const = 0;

  /// Compiles and checks configs, roughly in the order given. Those not reached are not returned.
  virtual std::vector<ConfigStatus> prepare(std::span<const std::size_t> configs,
                                            const KeepGoing& keep_going) = 0;

  /// Whether the shape's data stays within the memory limit.
  [[nodiscard]] virtual bool fits(const Shape& shape) const = 0;

  /// The median of `repeats` interleaved runs of each prepared config, in microseconds; infinity
  /// for one that cannot run this shape, or kSkipped.
  virtual std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                                      int repeats) = 0;

  /// The configs that have failed so far. One that was ready joins them if it faults or hangs
  /// later, and must then not enter a table.
  [[nodiscard]] virtual std::map<std::size_t, Failure> failures() const { return {}; }

  /// What the user should know of the run so far.
  [[nodiscard]] virtual std::vector<std::string> notes() const { return {}; }

  /// What a request costs the budget, for plans.
  [[nodiscard]] virtual Costs costs() const { return {}; }

  /// Seconds since the measurer was made: what the budget counts. A simulator keeps its own time.
  [[nodiscard]] virtual double clock_s() const = 0;
};

}  // namespace wavetune::detail
