// Notices when throttling or a neighbour's load slows the GPU, and measures those stretches again.
#pragma once

#include "tune/planner.hpp"

namespace wavetune::detail {

/// Times the winners of a few early shapes again and again, for 1.5% of the time. The shapes
/// between two such readings are a stretch, which is bad if either reading is slow beside the run's
/// fast ones. A reading is the median of their times, each over its first: one shape alone can
/// swing by a third on a quiet GPU.
class SpeedMonitor {
 public:
  /// Measuring again takes at most `allowance_s` in all.
  SpeedMonitor(Measurer& measurer, Journal& journal, double allowance_s);

  /// Is told of each request once it is measured, and of what that took.
  void note(const Request& request, std::span<const double> latencies_us, double cost_s);

  /// Call between shapes. Takes a reading if one is due, or if this is the `last` call; then, while
  /// the GPU is at full speed and until `end_s`, measures bad stretches again.
  void check_speed(double end_s, bool last = false);

  /// For the user; empty if no stretch was bad.
  [[nodiscard]] std::string warning() const;

 private:
  struct Probe {
    Shape shape;
    std::size_t config;
    double chosen_at_us;
    /// In the first reading; 0 before it.
    double first_us = 0;
  };

  struct Stretch {
    std::vector<Request> requests;
    double cost_s = 0;
    /// The slower of the readings at its ends.
    double reading = 0;
  };

  /// Infinite if a probe has failed, and kSkipped if none could run.
  double time_probes();
  /// Takes a reading, and returns the slower of it and the one before.
  double read();
  [[nodiscard]] double full_speed() const;
  [[nodiscard]] double slowest_normal() const;
  void repair(double end_s);

  Measurer& measurer_;
  Journal& journal_;
  double allowance_s_;
  std::vector<Probe> probes_;
  double due_s_;
  std::vector<double> readings_;
  Stretch open_;
  std::vector<Stretch> closed_;
  std::size_t repaired_shapes_ = 0;
  double worst_ = 0;
};

}  // namespace wavetune::detail
