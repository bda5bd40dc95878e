#include "ops/paged_attention/family.hpp"
#include "ops/paged_attention/op.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

/// For decodes and small batches, for prompts, and last for prompts whose queries see few keys.
std::vector<PagedVariant> variants_for(std::int64_t head_dim, bool fp8) {
  if (fp8 && head_dim == 256) return {{64, 32, 8}, {64, 64, 2}};
  if (fp8) return {{64, 64, 8}, {128, 128, head_dim == 64 ? 8 : 2}};
  if (head_dim == 64) return {{64, 64, 4}, {192, 112, 4}, {192, 64, 4}};
  if (head_dim == 96) return {{64, 64, 3}, {192, 96, 2}};
  if (head_dim == 128) return {{64, 64, 3}, {128, 128, 2}};
  return {{64, 64, 3}, {128, 80, 2}};
}

}  // namespace

DefaultRule paged_rule(const Target& target) {
  constexpr std::int64_t kFewKeys = 512;
  constexpr std::int64_t kFewTiles = 300;
  const std::vector<PagedVariant> variants =
      variants_for(target.traits.at("head_dim"), target.type == DataType::fp8);
  return {configs_of(variants), [last = variants.size() - 1](PointView point) -> std::size_t {
            const PagedBatch batch = paged_batch(point);
            if (only_decodes(batch)) return 0;
            if (batch.max_kv_len > kFewKeys && (batch.window == 0 || batch.window > kFewKeys))
              return 1;
            return batch.tokens * batch.heads <= kFewTiles * sm90::kSlabRows ? 0 : last;
          }};
}

}  // namespace wavetune::detail
