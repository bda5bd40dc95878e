// From a grouped product's arguments to a kernel launch.
#pragma once

#include "ops/grouped_gemm/variant.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::detail {

/// Of one expert: with `swiglu`, the gate's and the up projection's.
inline std::int64_t weight_rows(const GroupedGemmArguments& x) { return x.swiglu ? 2 * x.n : x.n; }

/// These throw InputError, naming the argument and what it must be.
void validate_grouped_size(const GroupedGemmArguments& arguments);
void validate_grouped_gemm(const GroupedGemmArguments& arguments);

/// `arguments` must be valid and not empty, and `kernel` built from `variant` for their type and
/// their `swiglu`.
void launch_grouped_gemm(const CompiledKernel& kernel, const GroupedVariant& variant,
                         const GroupedGemmArguments& arguments, Stream stream);

}  // namespace wavetune::detail
