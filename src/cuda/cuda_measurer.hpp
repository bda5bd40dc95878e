// Measures a CudaKernel on the current GPU.
#pragma once

#include <chrono>
#include <optional>

#include "cuda/checker.hpp"
#include "cuda/test_data.hpp"
#include "cuda/timer.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {

/// Changes whenever the code of any of the kernel's configs does.
std::string kernel_fingerprint(const CudaKernel& kernel);

class CudaMeasurer final : public Measurer {
 public:
  /// Throws InputError if a part of `kernel` is missing, and Error if the GPU or NVRTC is.
  CudaMeasurer(CudaKernel kernel, bool cold_weights, std::int64_t memory_limit_bytes);

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  std::vector<Readiness> prepare(std::span<const std::size_t> configs,
                                 const KeepGoing& keep_going) override;
  [[nodiscard]] bool fits(const Shape& shape) const override;
  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override;
  [[nodiscard]] double clock_s() const override;

  /// Another implementation of the same operation, such as a vendor's.
  using Peer = std::function<void(const Shape&, std::span<void* const> buffers)>;

  /// As `measure`, with the peers interleaved on the same data; their times follow the configs'.
  std::vector<double> measure_beside(const Shape& shape, std::span<const std::size_t> configs,
                                     std::span<const Peer> peers, int repeats);

 private:
  Readiness admit(std::size_t config);

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  CudaKernel kernel_;
  Subject subject_;
  TestData data_;
  std::unique_ptr<Timer> timer_;
  std::optional<Checker> checker_;
  std::vector<std::optional<CompiledKernel>> compiled_;
  Random random_{1};
};

}  // namespace wavetune::detail
