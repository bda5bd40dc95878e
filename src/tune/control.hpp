// Notices when throttling or a neighbour's load slows the GPU, and measures those stretches again.
#pragma once

#include <optional>

#include "tune/planner.hpp"

namespace wavetune::detail {

/// Times one config on one shape again and again, for 1.5% of the time. The shapes between two such
/// readings are a stretch, which is bad if either reading is slow beside the run's fastest ones.
class Control {
 public:
  /// Measuring again takes at most `allowance_s` in all.
  Control(Measurer& measurer, Journal& journal, double allowance_s);

  /// Is told of each request once it is measured, and of what that took.
  void note(const Request& request, std::span<const double> latencies_us, double cost_s);

  /// Call between shapes. Takes a reading if one is due, or if this is the `last` call; then, while
  /// the GPU is at full speed and until `end_s`, measures bad stretches again.
  void attend(double end_s, bool last = false);

  /// For the user; empty if no stretch was bad.
  [[nodiscard]] std::string warning() const;

 private:
  struct Stretch {
    std::vector<Request> requests;
    double cost_s = 0;
    /// The slower of the readings at its ends.
    double reading_us = 0;
  };

  /// Takes a reading, and returns the slower of it and the one before.
  double read();
  [[nodiscard]] double slowest_normal_us() const;
  void repair(double end_s);

  Measurer& measurer_;
  Journal& journal_;
  double allowance_s_;
  /// The control, and its latency when it was chosen.
  std::optional<Request> probe_;
  double probe_us_ = 0;
  double due_s_;
  std::vector<double> readings_us_;
  Stretch open_;
  std::vector<Stretch> closed_;
  std::size_t repaired_shapes_ = 0;
  double worst_us_ = 0;
};

}  // namespace wavetune::detail
