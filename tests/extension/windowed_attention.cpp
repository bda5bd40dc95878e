// A family in one file: attention in which a query sees only the last `window` keys.
// docs/extending.md walks through it.

#include "family/descriptor.hpp"

namespace wavetune::detail {
namespace {

FamilyDescriptor windowed_attention() {
  FamilyDescriptor family = attention_descriptor();
  family.name = "windowed_attention";
  family.dimensions.push_back(
      {.range = {"window", 128, 32768, 128}, .role = Role::count, .least = 1, .fallback = 1 << 30});
  // To the model, a window is attention over fewer keys.
  family.mapped_dimensions = {
      "batch", "heads", "kv_heads", "q_len", "min(kv_len, window + q_len)", "head_dim", "causal"};
  return family;
}

[[maybe_unused]] const Family::Kind kRegistered = register_family(windowed_attention());

}  // namespace
}  // namespace wavetune::detail
