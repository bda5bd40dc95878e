// An expert layer: its workspace, and the kernels before and after its two products.
#pragma once

#include "ops/grouped_gemm/launch.hpp"

namespace wavetune::detail {

/// The kernels that sort the pairs by expert, combine the results, and gather the rows.
std::vector<Program> moe_programs(DataType type);

struct MoeCall : MoeArguments {
  /// Of the two products. See Problem.
  std::int64_t config = kPicked;
  std::int64_t down_config = kPicked;
};

/// These throw InputError, naming the argument and what it must be.
void validate_moe(const MoeArguments& arguments);
void run_moe(Runner& runner, const MoeCall& call, Stream stream);

/// `arguments` must be valid and not empty. `pick` gives the kernel for each of the two products.
using ProductKernel = std::pair<const CompiledKernel&, const GroupedVariant&>;
void launch_moe(Runner& runner, const MoeArguments& arguments, Stream stream,
                const std::function<ProductKernel(const GroupedGemmArguments&)>& pick);

}  // namespace wavetune::detail
