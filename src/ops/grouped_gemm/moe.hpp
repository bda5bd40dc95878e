// An expert layer: its workspace, and the kernels before and after its two products.
#pragma once

#include "ops/grouped_gemm/launch.hpp"

namespace wavetune::detail {

/// The kernels that sort the pairs by expert, combine the results, and gather the rows.
std::vector<Program> moe_programs(DataType type);

/// These throw InputError, naming the argument and what it must be.
void validate_moe(const MoeArguments& arguments);
void run_moe(Runner& runner, const MoeArguments& arguments, Stream stream);

/// `arguments` must be valid and not empty. `multiply` starts each of the two products.
void launch_moe(Runner& runner, const MoeArguments& arguments, Stream stream,
                const std::function<void(const GroupedGemmArguments&, const Fusions&)>& multiply);

}  // namespace wavetune::detail
