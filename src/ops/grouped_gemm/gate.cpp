#include "ops/grouped_gemm/gate.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace wavetune::detail {

using enum Gate::Activation;

void validate_gate(const Gate& gate) {
  if (gate.activation < silu || gate.activation > gelu_tanh) {
    reject("the gate's activation must be silu, gelu or gelu_tanh");
  }
  if (!(gate.alpha > 0 && std::isfinite(gate.alpha))) {
    reject("the gate's alpha must be finite and above 0, not {}", gate.alpha);
  }
  if (gate.alpha != 1 && gate.activation != silu) reject("the gate's alpha goes only with silu");
  if (!(gate.limit > 0)) reject("the gate's limit must be above 0, not {}", gate.limit);
  if (!std::isfinite(gate.up_shift)) {
    reject("the gate's up_shift must be finite, not {}", gate.up_shift);
  }
}

grouped_kernel::Gate gate_for_kernel(const Gate& gate) {
  switch (gate.activation) {
    case gelu:  // A minimax fit, within 7e-6 of the exact function.
      return {1,
              gate.limit,
              gate.up_shift,
              {1.5955553F, 7.3135391e-2F, -3.5156589e-4F, -4.3293079e-5F, 1.2877019e-6F}};
    case gelu_tanh:  // (1 + tanh(z)) / 2 is sigmoid(2z).
      return {1, gate.limit, gate.up_shift, {1.5957691F, 1.5957691F * 0.044715F}};
    case silu:
      break;
  }
  const bool plain = gate.alpha == 1 && std::isinf(gate.limit) && gate.up_shift == 0;
  return {plain ? 0 : 1, gate.limit, gate.up_shift, {gate.alpha}};
}

}  // namespace wavetune::detail
