// The grouped GEMM's config when there is no table, and the baseline for tables.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/grouped_gemm/variant.hpp"

namespace wavetune::detail {

/// vLLM's rule for its fused MoE kernel: tiles and stages by the number of tokens.
class GroupedRule {
 public:
  [[nodiscard]] const std::vector<GroupedVariant>& variants() const { return variants_; }

  /// An index into `variants`.
  [[nodiscard]] std::size_t pick(std::int64_t tokens) const {
    return std::ranges::lower_bound(most_tokens_, tokens) - most_tokens_.begin();
  }

 private:
  std::vector<std::int64_t> most_tokens_{32, 64, 96, 512};
  std::vector<GroupedVariant> variants_{
      {.block_m = 16, .block_n = 64, .block_k = 128, .num_stages = 4, .row_step = 16},
      {.block_m = 32, .block_n = 64, .block_k = 128, .num_stages = 3, .row_step = 32},
      {.block_m = 32, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 32},
      {.block_m = 64, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 64},
      {.block_m = 128, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 128}};
};

/// For a product on its own, whose top-k is not known: 2 with few experts, 4 with 32, 8 with more.
inline std::int64_t usual_tokens(std::int64_t rows, std::int64_t experts) {
  return rows / std::clamp<std::int64_t>(experts / 8, 2, 8);
}

}  // namespace wavetune::detail
