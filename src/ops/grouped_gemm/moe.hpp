// An expert layer: its workspace, and the kernels before and after its two products.
#pragma once

#include "ops/runner.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::detail {

/// The kernel that sorts the rows by expert, and the one that combines the results.
std::vector<Program> moe_programs(DataType type);

/// These throw InputError, naming the argument and what it must be.
void validate_moe(const MoeArguments& arguments);
void run_moe(Runner& runner, const MoeArguments& arguments, Stream stream);

}  // namespace wavetune::detail
