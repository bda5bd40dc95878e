// The first half of a dense MLP, as a gated product of one expert.
#pragma once

#include "ops/gemm/launch.hpp"

namespace wavetune::detail {

/// c = silu(gate) * up. b and the bias have 2n rows, the gate's and then up's. `runner` is the
/// grouped GEMM's. Throws InputError, naming the argument and what it must be.
void run_swiglu_gemm(Runner& runner, const GemmCall& call, Stream stream);

}  // namespace wavetune::detail
