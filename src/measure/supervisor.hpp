// The restart policy, for every kind of kernel: a config that faults or hangs costs only itself.
#pragma once

#include <mutex>
#include <set>
#include <thread>

#include "measure/candidates.hpp"
#include "tune/fault_log.hpp"

namespace wavetune::detail {

/// Passes each call on to other Candidates, and never throws Fault. Time that is lost to faults and
/// hangs does not count on its clock.
class Supervisor : public Candidates {
 public:
  struct Policy {
    /// Whether `start` gives a new worker each time. If not, a fault is thrown as an Error that
    /// names the config, and a hang is reported on standard error.
    bool in_worker = true;
    /// How a user gets a worker, for that Error.
    std::string how_to_isolate = "tune before the process starts CUDA";
    /// Whether the configs that fault or hang go into the subject's FaultLog.
    bool remembers = true;
    Timeouts timeouts;
    /// Empty, or a number for each config. Those with the same number tend to fault alike, and are
    /// dropped together to spare a restart for each.
    std::vector<std::size_t> fault_groups;
    /// Replaces the time since the Supervisor was made.
    std::function<double()> clock_s;
  };

  Supervisor(CandidatesMaker start, Policy policy);

  void compile(std::span<const Build> builds, const OnCompiled& done) override;
  std::map<std::size_t, Failure> check(std::span<const std::size_t> configs) override;
  /// A shape for which the GPU has no room is skipped.
  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override;
  [[nodiscard]] const Subject& subject() const override { return subject_; }
  [[nodiscard]] bool checks_together() const override { return inner_->checks_together(); }
  [[nodiscard]] bool fits(const Shape& shape) const override;
  /// What the candidates say, or more if every run so far has cost more.
  [[nodiscard]] Costs costs() const override {
    return {std::max(costs_.launch_s, least_overhead_s_.value_or(0))};
  }
  [[nodiscard]] double clock_s() const override;
  [[nodiscard]] std::map<std::size_t, Failure> failures() const override;
  [[nodiscard]] std::vector<std::string> notes() const override;

 private:
  using Configs = std::vector<std::size_t>;
  using Work = std::function<void(const Configs&)>;

  void restart() const;
  [[nodiscard]] std::string name_of(std::size_t config) const;
  /// Those that have not failed. It compiles again what a restart unloaded of them.
  Configs load(std::span<const std::size_t> configs);
  /// Repeats `work` on the configs that have not failed, until it ends without a fault. False if it
  /// gave up, after faults that no config repeats alone.
  bool run(std::span<const std::size_t> configs, const std::function<std::string()>& where,
           const Work& work);
  /// Whether it found a config to blame.
  bool find_culprit(Configs configs, const std::string& where, const Work& work,
                    const Fault& fault);
  /// Throws if the fault was in this process.
  void blame(std::size_t config, const std::string& where, const Fault& fault);
  /// Returns whether the fault log now has it.
  bool record(std::size_t config, const Failure& failure);
  /// Also takes the wait for a hung compile, since `since_s`, off the clock.
  void record_since(double since_s, std::size_t config, const Failure& failure);
  void note_cost(std::span<const double> times_us, int repeats, double elapsed_s);

  CandidatesMaker start_;
  Policy policy_;
  // A restart, which even `fits` may need, changes these.
  mutable std::unique_ptr<Candidates> inner_;
  mutable std::set<Build> loaded_;
  mutable std::set<Build> unloaded_;

  Subject subject_;
  FaultLog log_;
  Costs costs_;
  std::optional<double> least_overhead_s_;
  double lost_s_ = 0;
  /// The watchdog's thread records too.
  mutable std::mutex failures_mutex_;
  std::map<std::size_t, Failure> failures_;
  /// For each config, the faults during its launches that it did not repeat alone.
  std::map<std::size_t, int> suspicions_;
  int faults_in_a_row_ = 0;
  std::set<Shape> shapes_without_room_;
  std::set<Shape> faulty_shapes_;
  std::jthread watchdog_;
};

}  // namespace wavetune::detail
