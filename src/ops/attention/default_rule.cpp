#include "ops/attention/default_rule.hpp"

#include <algorithm>
#include <cmath>

#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostSplits = 8;

}  // namespace

AttentionRule::AttentionRule(const Device& device, int head_dim) : sms_(device.sms) {
  for (const int keys : {128, 176}) {
    for (int split = 1; split <= kMostSplits; ++split) {
      variants_.push_back({.block_m = head_dim == 64 ? 192 : 128,
                           .block_n = keys,
                           .split_k = split,
                           .head_dim = head_dim});
    }
    if (head_dim == 64) break;
  }
}

std::size_t AttentionRule::pick(const AttentionShape& shape) const {
  const std::size_t unsplit = shape.causal ? 0 : variants_.size() - kMostSplits;
  const AttentionVariant& tile = variants_[unsplit];
  const double tiles =
      static_cast<double>(shape.batch) * static_cast<double>(shape.kv_heads) *
      static_cast<double>(ceil_div(shape.q_len * (shape.heads / shape.kv_heads), tile.block_m));
  const std::int64_t steps = ceil_div(shape.kv_len, tile.block_n);
  if (tiles == 0 || tiles >= 0.8 * sms_ || steps <= 4) return unsplit;

  const auto efficiency = [&](int splits) {
    const double waves = tiles * splits / sms_;
    return waves / std::ceil(waves);
  };
  double best = 0;
  for (int splits = 1; splits <= std::min<std::int64_t>(kMostSplits, steps); ++splits) {
    best = std::max(best, efficiency(splits));
  }
  int splits = 1;
  while (efficiency(splits) < 0.85 * best) ++splits;
  return unsplit + splits - 1;
}

}  // namespace wavetune::detail
