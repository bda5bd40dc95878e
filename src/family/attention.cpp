// The family of attention, whose queries are the last q_len of the kv_len tokens.

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "family/descriptor.hpp"

namespace wavetune::detail {
namespace {

enum : std::uint8_t { kBatch, kHeads, kKvHeads, kQueries, kKeys, kHeadDim, kCausal };

void check(PointView x) {
  if (x[kHeads] % x[kKvHeads] != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", x[kHeads], x[kKvHeads]);
  }
  if (x[kCausal] == 1 && x[kQueries] > x[kKeys]) {
    reject("under a causal mask q_len ({}) cannot exceed kv_len ({})", x[kQueries], x[kKeys]);
  }
}

void mend(Point& x) {
  x[kHeads] = std::max<std::int64_t>(x[kHeads], 1);
  x[kKvHeads] = std::gcd(x[kHeads], x[kKvHeads]);
  x[kCausal] = std::min<std::int64_t>(x[kCausal], 1);
  if (x[kCausal] == 1) x[kKeys] = std::max(x[kKeys], x[kQueries]);
}

/// One sequence, with a head for each column.
std::optional<Shape> shape_of_grid(const Family& family, const core::Tile& tile, std::int64_t rows,
                                   std::int64_t columns, std::int64_t depth) {
  const std::int64_t causal = family.dimensions[kCausal].max > 0 ? 1 : 0;
  // Under the mask, the mean block walks at least half of the queries' own keys.
  if (causal == 1 && rows > 1 && rows >= 2 * depth * tile.n / tile.m) return std::nullopt;
  const std::int64_t queries = rows * tile.m;
  const std::int64_t keys =
      causal == 1 ? std::max(depth * tile.n + (queries - tile.m) / 2, queries) : depth * tile.n;
  return Shape{1, columns, columns, queries, keys, family.dimensions[kHeadDim].max, causal};
}

}  // namespace

FamilyDescriptor attention_descriptor() {
  return {.name = "attention",
          .dimensions = {{{"batch", 1, 32}},
                         {{"heads", 4, 64, 4}, Role::count, 1},
                         {{"kv_heads", 1, 32}, Role::count, 1},
                         {{"q_len", 1, 8192}},
                         {{"kv_len", 8, 16384}},
                         {{"head_dim", 128, 128, 64}, Role::compiled, 1},
                         {{"causal", 1, 1}, Role::flag}},
          .mapping = Mapping::attention,
          .tile = {{"block_m", &core::Tile::m, true},
                   {"block_n", &core::Tile::n, true},
                   {"pack_heads", &core::Tile::pack_heads},
                   {"split_k", &core::Tile::split_k}},
          .check = check,
          .mend = mend,
          .often_equal = {{kQueries, kKeys}},
          .loop_anchors = {2, 8, 32, 96},
          .shape_of_grid = shape_of_grid,
          .plotted = {kQueries, kKeys}};
}

}  // namespace wavetune::detail
