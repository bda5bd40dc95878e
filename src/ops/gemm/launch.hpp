// From a product's arguments to a kernel launch.
#pragma once

#include "ops/gemm/variant.hpp"
#include "ops/runner.hpp"
#include "wavetune/gemm.hpp"

namespace wavetune::detail {

extern const Op& gemm_op;

struct GemmCall : GemmArguments {
  /// See Problem.
  std::int64_t config = kPicked;
};
std::vector<Field<GemmCall>> gemm_fields();

/// These throw InputError, naming the argument and what it must be.
void validate_gemm_size(std::int64_t m, std::int64_t n, std::int64_t k);
void validate_gemm(const GemmArguments& arguments);
void run_gemm(Runner& runner, const GemmCall& call, Stream stream);

/// `arguments` must be valid, and `kernel` built from `variant` for their type. In FP8 they are
/// quantised, unless `can_quantize` holds.
void launch_gemm(const CompiledKernel& kernel, const GemmVariant& variant,
                 const GemmArguments& arguments, Stream stream);

}  // namespace wavetune::detail
