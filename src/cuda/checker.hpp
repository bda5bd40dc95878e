// Holds each config to the kernel's reference before it may be timed.
#pragma once

#include <string>
#include <vector>

#include "cuda/memory.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

class Checker {
 public:
  /// Makes inputs for each of the kernel's check shapes and runs the reference on them.
  explicit Checker(const CudaKernel& kernel);

  /// Runs the config on poisoned outputs. Describes the first element that is wrong, unwritten or
  /// written past the end; empty if there is none.
  [[nodiscard]] std::string first_mistake(const CompiledKernel& compiled,
                                          const Config& config) const;

 private:
  struct Array {
    Buffer buffer;
    DeviceMemory memory;
    /// For outputs only: the reference's doubles, and the error allowed beside rounding.
    DeviceMemory expected;
    double absolute_tolerance = 0;
  };
  struct Case {
    Shape shape;
    std::vector<Array> arrays;
  };

  [[nodiscard]] std::string compare(const Array& output) const;

  const CudaKernel& kernel_;
  CompiledKernel compare_;
  DeviceMemory first_wrong_;
  std::vector<Case> cases_;
};

}  // namespace wavetune::detail
