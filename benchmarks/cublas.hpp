// cuBLAS and cuBLASLt as peers of the GEMM, opened at run time like the other NVIDIA libraries.
#pragma once

#include <memory>
#include <span>

#include "wavetune/family.hpp"
#include "wavetune/program.hpp"

namespace wavetune::benchmarks {

/// Both routes get a 32 MiB workspace, as NVIDIA recommends for Hopper, and sum in fp32.
class Cublas {
 public:
  /// Throws Error if the libraries are not installed.
  explicit Cublas(DataType type);
  ~Cublas();

  /// c = a * b^T for buffers a, b, c, on the default stream, by cublasGemmEx.
  void gemm(const Shape& shape, std::span<void* const> buffers, Stream stream);
  /// The same by cublasLtMatmul, with the first choice of its heuristic.
  void lt_matmul(const Shape& shape, std::span<void* const> buffers, Stream stream);

  /// Host time of one cublasLtMatmulAlgoGetHeuristic call, in nanoseconds.
  double heuristic_ns(const Shape& shape);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace wavetune::benchmarks
