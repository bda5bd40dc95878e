#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "wavetune/fp8.hpp"
#include "wavetune/program.hpp"
#include "wavetune/untuned.hpp"

namespace wavetune {

/// c[m, n] = a[m, k] * b[n, k]^T + bias[n], summed in fp32. All matrices are row-major, on the GPU
/// and 16-byte aligned; n, k and the strides are multiples of 8. Any m >= 0 works.
struct GemmArguments {
  const void* a = nullptr;
  const void* b = nullptr;
  void* c = nullptr;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// Of all four arrays: bf16 or fp16.
  DataType type = DataType::bf16;
  /// Optional; 4-byte aligned.
  const void* bias = nullptr;
  /// Row strides in elements; 0 means that the rows are packed.
  std::int64_t lda = 0;
  std::int64_t ldb = 0;
  std::int64_t ldc = 0;
  /// With data, the product is in FP8: b is e4m3, and k and the strides of e4m3 matrices are
  /// multiples of 16. c and the bias keep `type`.
  Scales b_scales = {};
  Quantization a_quantization = {};
  /// Only an FP8 product of 16-bit activations needs one: on the GPU and 16-byte aligned.
  void* workspace = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// The workspace that a product of this size needs to quantise its activations.
std::int64_t gemm_workspace_bytes(std::int64_t m, std::int64_t k);

/// The Hopper GEMM, bound to the CUDA context that is current when it is made. A config's code is
/// loaded on first use, and compiled first if the disk cache lacks it. Any thread may call it.
class Gemm {
 public:
  /// Uses the table that `wavetune tune gemm` last made for this GPU, else the one that ships for
  /// it, else the default rule. Throws Error if the GPU is not a Hopper.
  Gemm();
  /// Throws InputError if the table was made for another kernel.
  explicit Gemm(const std::filesystem::path& table);
  explicit Gemm(Untuned);

  /// Starts the product on `stream`, with no synchronisation.
  void operator()(const GemmArguments& arguments, Stream stream = nullptr) const;

  /// Loads every config of the table now, so that no later call stalls.
  void warm_up(DataType type = DataType::bf16) const;

  /// The config that a product of this size would run.
  [[nodiscard]] Config config(std::int64_t m, std::int64_t n, std::int64_t k) const;
  [[nodiscard]] Config config(std::int64_t m, std::int64_t n, std::int64_t k, DataType type) const;

 private:
  std::shared_ptr<detail::Runner> runner_;
};

/// `Gemm()(arguments, stream)`, with one Gemm kept for each CUDA context.
void gemm(const GemmArguments& arguments, Stream stream = nullptr);

}  // namespace wavetune
