#include "ops/paged_attention/default_rule.hpp"

#include <algorithm>

namespace wavetune::detail {

PagedRule::PagedRule(int head_dim) {
  if (head_dim == 64) {
    variants_ = {{64, 64, 4}, {192, 112, 4}, {192, 64, 4}};
  } else if (head_dim == 96) {
    variants_ = {{64, 64, 3}, {192, 96, 2}};
  } else if (head_dim == 128) {
    variants_ = {{64, 64, 3}, {128, 128, 2}};
  } else {
    variants_ = {{64, 64, 3}, {128, 80, 2}};
  }
  for (PagedVariant& variant : variants_) variant.head_dim = head_dim;
}

std::size_t PagedRule::pick(const PagedBatch& batch) const {
  constexpr std::int64_t kFewKeys = 512;
  constexpr std::int64_t kFewTiles = 300;
  const int rows = variants_[0].block_m;
  if (std::min(batch.max_q_len, batch.tokens) * (batch.heads / batch.kv_heads) <= rows) return 0;
  const std::int64_t keys =
      batch.window == 0 ? batch.max_kv_len : std::min(batch.window, batch.max_kv_len);
  if (keys > kFewKeys) return 1;
  return batch.tokens * batch.heads <= kFewTiles * rows ? 0 : variants_.size() - 1;
}

}  // namespace wavetune::detail
