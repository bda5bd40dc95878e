// Attention's config when there is no table, and the baseline for tables.
#pragma once

#include <vector>

#include "ops/attention/variant.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// FlashAttention-3's rule: tiles that ignore the lengths, and the fewest splits that come near the
/// fullest waves. Here splits end at 8, and head size 64 has one tile, as 192 x 192 does not fit.
class AttentionRule {
 public:
  AttentionRule(const Device& device, int head_dim);

  [[nodiscard]] const std::vector<AttentionVariant>& variants() const { return variants_; }

  /// An index into `variants`.
  [[nodiscard]] std::size_t pick(const AttentionShape& shape) const;

 private:
  double sms_;
  /// By tile, the causal one first, then by split.
  std::vector<AttentionVariant> variants_;
};

}  // namespace wavetune::detail
