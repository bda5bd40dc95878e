// From a Gate to the one formula that the kernel has for them all.
#pragma once

#include "grouped_gemm/layout.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::detail {

/// Throws InputError, naming the field and what it must be.
void validate_gate(const Gate& gate);
grouped_kernel::Gate gate_for_kernel(const Gate& gate);

}  // namespace wavetune::detail
