// Makes a config that faults or hangs cost only itself.
#pragma once

#include <map>
#include <set>

#include "measure/watched.hpp"
#include "tune/fault_log.hpp"

namespace wavetune::detail {

/// Time that is lost to faults and hangs does not count on its clock.
class Supervisor final : public Measurer {
 public:
  struct Terms {
    /// Whether to measure in a worker, which is restarted after a fault. If not, a fault is thrown
    /// as an Error that names the config, and a hang is reported on standard error.
    bool in_worker = true;
    /// Whether culprits go into the subject's FaultLog.
    bool remembers = true;
    Timeouts timeouts;
  };

  /// `make` gives measurers of this family and these configs.
  Supervisor(const Family& family, const std::vector<Config>& configs, WatchedMaker make,
             const Terms& terms);

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  std::vector<ConfigStatus> prepare(std::span<const std::size_t> configs,
                                    const KeepGoing& keep_going) override;
  [[nodiscard]] bool fits(const Shape& shape) const override;
  /// A shape for which the GPU has no room is skipped.
  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override;
  [[nodiscard]] Costs costs() const override { return inner_->costs(); }
  [[nodiscard]] double clock_s() const override { return stopwatch_.seconds() - lost_s_; }
  [[nodiscard]] std::map<std::size_t, Failure> failures() const override;
  [[nodiscard]] std::vector<std::string> notes() const override;

 private:
  void restart() const;
  /// Runs `work`, and takes it off the clock, with the time since `since_s` on that clock.
  void off_the_clock(double since_s, const std::function<void()>& work);

  ConfigStatus settle_check(std::size_t config, const Fault& fault);
  /// Prepares those that a restart unloaded. Returns the configs that are not casualties.
  std::vector<std::size_t> load(std::span<const std::size_t> configs);
  /// Whether a culprit was found.
  bool settle_batch(const Shape& shape, std::vector<std::size_t> configs, int repeats,
                    const Fault& fault);
  /// Returns the failure. Throws if the fault was in this process.
  Failure convict(std::size_t config, const Fault& fault, const std::string& where);
  /// On the watchdog's thread.
  void report_hang(const Fault& fault);
  void bury(std::size_t config, const Failure& failure);

  Stopwatch stopwatch_;
  double lost_s_ = 0;
  WatchedMaker make_;
  Terms terms_;
  Subject subject_;
  std::optional<FaultLog> log_;

  // A restart, which even `fits` may need, renews these.
  mutable std::unique_ptr<Watched> inner_;
  mutable std::set<std::size_t> loaded_;
  mutable std::size_t runs_ = 0;

  mutable std::mutex dead_mutex_;
  std::map<std::size_t, Failure> dead_;
  /// For each config, the faults during its launches that it did not repeat alone.
  std::map<std::size_t, int> strikes_;
  int faults_in_a_row_ = 0;
  std::set<Shape> starved_shapes_;
  std::set<Shape> faulty_shapes_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace wavetune::detail
