// Measures a CudaKernel on the current GPU.
#pragma once

#include <mutex>
#include <optional>

#include "cuda/checker.hpp"
#include "cuda/test_data.hpp"
#include "cuda/timer.hpp"
#include "measure/candidates.hpp"

namespace wavetune::detail {

/// Changes whenever the code of any of the kernel's configs does.
std::string kernel_fingerprint(const CudaKernel& kernel);

/// Throws Fault once a kernel has ruined the context.
class CudaMeasurer final : public Candidates {
 public:
  /// Throws InputError if a part of `kernel` is missing, and Error if the GPU or NVRTC is.
  CudaMeasurer(CudaKernel kernel, bool cold_weights, std::int64_t memory_limit_bytes,
               double compile_timeout_s = 120, const ChainLength& chains = {});

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  void compile(std::span<const Build> builds, const OnCompiled& done) override;
  std::map<std::size_t, Failure> check(std::span<const std::size_t> configs) override;
  [[nodiscard]] bool fits(const Shape& shape) const override;
  /// Throws OutOfMemory if the data finds no room, even with that of earlier shapes freed.
  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override;
  [[nodiscard]] Costs costs() const override;
  [[nodiscard]] std::optional<Running> running() const override;

  /// Another implementation of the same operation, such as a vendor's.
  using Peer = std::function<void(const Shape&, std::span<void* const> buffers, Stream)>;

  /// As `measure`, with the peers interleaved on the same data; their times follow the configs'.
  std::vector<double> measure_beside(const Shape& shape, std::span<const std::size_t> configs,
                                     std::span<const Peer> peers, int repeats);

 private:
  /// For as long as it lives, `running` tells which config the GPU is on.
  class LaunchScope;

  Failure load(std::size_t config, Resources& resources);
  std::string first_mistake(std::size_t config);
  void bind(const Shape& shape);
  void require_healthy_context() const;

  CudaKernel kernel_;
  Subject subject_;
  bool cold_weights_;
  std::int64_t limit_bytes_;
  double compile_timeout_s_;
  TestData data_;
  std::unique_ptr<Timer> timer_;
  std::optional<Checker> checker_;
  std::vector<std::optional<CompiledKernel>> compiled_;
  Random random_{1};
  std::optional<std::size_t> last_right_;
  int blind_renewals_ = 0;

  mutable std::mutex running_mutex_;
  std::optional<Running> checking_;
  std::uint64_t checks_ = 0;
  /// The config of each call that is being timed, from the marker `first_marker_` on.
  std::vector<std::optional<std::size_t>> queued_;
  std::uint64_t first_marker_ = 0;
};

}  // namespace wavetune::detail
