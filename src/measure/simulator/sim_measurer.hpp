// Lets the whole tuner run with no GPU.
#pragma once

#include "measure/simulator/gpu.hpp"
#include "tune/measurer.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

/// Measures a tiled kernel of a built-in family on a simulated GPU.
class SimMeasurer final : public Measurer {
 public:
  /// A plain kernel. Throws InputError for a custom family or a device that is not known.
  SimMeasurer(const Family& family, std::string_view device, std::int64_t memory_limit_bytes);
  /// A stand-in for a built-in kernel, with its configs and ranges. Only simulated time counts, and
  /// no journal is kept, so a run repeats exactly.
  SimMeasurer(const CudaKernel& kernel, std::string_view device, std::int64_t memory_limit_bytes);

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  std::vector<ConfigStatus> prepare(std::span<const std::size_t> configs,
                                    const KeepGoing& keep_going) override;
  [[nodiscard]] bool fits(const Shape& shape) const override;
  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override;
  /// The time that a real run would have taken, or the real time if the simulation is slower.
  [[nodiscard]] double clock_s() const override {
    return std::max(simulated_s_, real_time_ ? real_time_->seconds() : 0);
  }
  [[nodiscard]] Costs costs() const override { return costs_; }

 private:
  std::optional<Stopwatch> real_time_;
  SimulatedGpu gpu_;
  Subject subject_;
  std::vector<SimulatedKernel> kernels_;
  Costs costs_;
  std::int64_t memory_limit_bytes_;
  double simulated_s_ = 0;
  Random random_{1};
};

}  // namespace wavetune::detail
