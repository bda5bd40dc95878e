// From a grouped product's arguments to a kernel launch.
#pragma once

#include "ops/fp8.hpp"
#include "ops/grouped_gemm/variant.hpp"
#include "ops/runner.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::detail {

extern const Op& grouped_gemm_op;

/// Of one expert: with `swiglu`, the gate's and the up projection's.
inline std::int64_t weight_rows(const GroupedGemmArguments& x) { return x.swiglu ? 2 * x.n : x.n; }

/// What the default rule takes the top-k to be: 2 with few experts, 4 with 32, 8 with more.
inline std::int64_t usual_top_k(std::int64_t experts) {
  return std::clamp<std::int64_t>(experts / 8, 2, 8);
}

inline Problem problem_of(const GroupedGemmArguments& x, std::int64_t config = kPicked) {
  return {operand_type(x.type, x.b_scales),
          {x.swiglu ? 1 : 0},
          {x.experts, x.rows, weight_rows(x), x.k},
          x.expected_rows,
          config};
}

/// What a layer adds to one of its products. See grouped_kernel::Problem.
struct Fusions {
  const void* bias = nullptr;
  bool interleaved = false;
  Gate gate = {};
  /// If it has ids, `a` holds the tokens, from which the rows are gathered.
  grouped_kernel::Routing routing = {};
  /// Unless it is done, `a` is 16-bit, and the FP8 product quantises it so. See `can_quantize`.
  Quantization a_quantization = {.done = true};
  bool settled = false;
  const float* row_weights = nullptr;
  grouped_kernel::Rounded rounded = grouped_kernel::Rounded::nothing;
  /// With data, c is e4m3 and these are its block scales, as QuantizedRows has them.
  Scales c_scales = {};
  bool powers_of_two = false;
};

/// These throw InputError, naming the argument and what it must be.
void validate_grouped_size(const GroupedGemmArguments& arguments);
void validate_grouped_span(const GroupedGemmArguments& arguments);
void validate_grouped_gemm(const GroupedGemmArguments& arguments);
void run_grouped_gemm(Runner& runner, const GroupedGemmArguments& arguments, Stream stream);

/// `arguments` must be valid and not empty, and `kernel` built from `variant` for their type and
/// their `swiglu`. With no `ends`, there is one expert, which has all the rows.
void launch_grouped_gemm(const CompiledKernel& kernel, const GroupedVariant& variant,
                         const GroupedGemmArguments& arguments, Stream stream,
                         const Fusions& fusions = {});

}  // namespace wavetune::detail
