// Paged attention's config when there is no table, and the baseline for tables.
#pragma once

#include <vector>

#include "ops/paged_attention/variant.hpp"
#include "wavetune/paged_attention.hpp"

namespace wavetune::detail {

/// One config for decodes and small batches, and one for prompts; the schedule adapts either to the
/// real lengths. A decode's pick ignores its keys, which change under a captured graph.
class PagedRule {
 public:
  explicit PagedRule(int head_dim);

  [[nodiscard]] const std::vector<PagedVariant>& variants() const { return variants_; }

  /// An index into `variants`.
  [[nodiscard]] std::size_t pick(const PagedBatch& batch) const;

 private:
  /// For decodes, for prompts, and last for prompts whose queries see few keys.
  std::vector<PagedVariant> variants_;
};

}  // namespace wavetune::detail
