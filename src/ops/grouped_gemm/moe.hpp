// An expert layer: its workspace, and the kernels before and after its two products.
#pragma once

#include "wavetune/grouped_gemm.hpp"

namespace wavetune::detail {

constexpr std::size_t kDispatchKernel = 0;
constexpr std::size_t kCombineKernel = 1;
constexpr std::size_t kMoeKernels = 2;

Program moe_program(std::size_t kernel, DataType type);

/// Throws InputError, naming the argument and what it must be.
void validate_moe(const MoeArguments& arguments);

/// The steps of one call, in their order. The arguments must be valid and outlive it.
class MoeSteps {
 public:
  explicit MoeSteps(const MoeArguments& arguments);

  void dispatch(const CompiledKernel& kernel, Stream stream) const;
  [[nodiscard]] GroupedGemmArguments gate_and_up() const;
  [[nodiscard]] GroupedGemmArguments down() const;
  void combine(const CompiledKernel& kernel, Stream stream) const;

 private:
  const MoeArguments& layer_;
  std::int32_t* ends_;
  std::int32_t* places_;
  /// The inputs of the first product, and then the outputs of the second.
  void* sorted_;
  void* activations_;
};

}  // namespace wavetune::detail
