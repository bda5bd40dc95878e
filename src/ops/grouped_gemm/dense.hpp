// The first half of a dense MLP, as a gated product of one expert.
#pragma once

#include "ops/runner.hpp"
#include "wavetune/gemm.hpp"

namespace wavetune::detail {

/// c = silu(gate) * up. b and the bias have 2n rows, the gate's and then up's. `runner` is the
/// grouped GEMM's. Throws InputError, naming the argument and what it must be.
void run_swiglu_gemm(Runner& runner, const GemmArguments& arguments, Stream stream);

}  // namespace wavetune::detail
