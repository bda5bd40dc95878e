#include <algorithm>
#include <cmath>

#include "base/numbers.hpp"
#include "ops/attention/launch.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostSplits = 8;

/// The variants go by tile, the causal one first, then by split.
std::size_t pick(std::span<const AttentionVariant> variants, double sms,
                 const AttentionShape& shape) {
  const std::size_t unsplit = shape.causal ? 0 : variants.size() - kMostSplits;
  const AttentionVariant& tile = variants[unsplit];
  const double tiles =
      static_cast<double>(shape.batch) * static_cast<double>(shape.kv_heads) *
      static_cast<double>(ceil_div(shape.q_len * (shape.heads / shape.kv_heads), tile.block_m));
  const std::int64_t steps = ceil_div(shape.kv_len, tile.block_n);
  if (tiles == 0 || tiles >= 0.8 * sms || steps <= 4) return unsplit;

  const auto efficiency = [&](int splits) {
    const double waves = tiles * splits / sms;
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

}  // namespace

DefaultRule attention_rule(const Target& target) {
  const bool narrow = target.traits.at("head_dim") == 64;
  std::vector<AttentionVariant> variants;
  for (const int keys : {128, 176}) {
    for (int split = 1; split <= kMostSplits; ++split) {
      variants.push_back({.block_m = narrow ? 192 : 128, .block_n = keys, .split_k = split});
    }
    if (narrow) break;
  }
  return {configs_of(variants), [=](PointView point) {
            return pick(variants, target.device.sms, attention_shape(point));
          }};
}

}  // namespace wavetune::detail
