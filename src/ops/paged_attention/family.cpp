#include "ops/paged_attention/family.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

enum : std::uint8_t { kSequences, kTokens, kHeads, kKvHeads, kHeadDim, kQueries, kKeys, kWindow };

void check(PointView x) {
  if (x[kHeads] % x[kKvHeads] != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", x[kHeads], x[kKvHeads]);
  }
}

void mend(Point& x) {
  // The next divisor down. The greatest common one would leave most draws with one or two.
  x[kKvHeads] = std::min(x[kKvHeads], x[kHeads]);
  while (x[kHeads] % x[kKvHeads] != 0) --x[kKvHeads];
  x[kTokens] = std::clamp(x[kTokens], x[kSequences] - 1 + x[kQueries], x[kSequences] * x[kQueries]);
  x[kKeys] = std::max(x[kKeys], x[kQueries]);
}

FamilyDescriptor descriptor() {
  // The keys of the mean query, for TypicalLengths. A window of 0 is none.
  const std::string keys =
      "min(max(max_kv_len - max_q_len, 0) * (5 * sequences + 3) / (8 * sequences)"
      " + cdiv(max_q_len, 2), window + (1 - min(window, 1)) * (max_kv_len + max_q_len))";
  return {
      .name = "paged_attention",
      .dimensions = {{{"sequences", 1, 256}, Role::load, 1},
                     {{"tokens", 1, 16384}, Role::load, 1},
                     {{"heads", 8, 64, 4}, Role::count, 1},
                     {{"kv_heads", 1, 32}, Role::count, 1},
                     {{"head_dim", 128, 128, 32}, Role::compiled, 1},
                     {{"max_q_len", 1, 8192}, Role::load, 1},
                     {{"max_kv_len", 32, 32768}, Role::load, 1},
                     {{"window", 128, 1 << 20, 128}, Role::count, 0, 0}},
      .blocks = "kv_heads * (sequences + max(tokens - sequences, 0) * heads / kv_heads / block_m)",
      .loops = fmt::format("cdiv({}, block_n)", keys),
      .bytes = fmt::format("4 * head_dim * (tokens * heads + sequences * kv_heads * {})", keys),
      .check = check,
      .mend = mend,
      .often_equal = {{kQueries, kKeys}},
      .plotted = {kTokens, kKeys}};
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a test would fail at once.
const Family::Kind kFamily = register_family(descriptor());

}  // namespace

Family paged_family(const Config& traits) {
  Family family = built_in_family(kFamily);
  family.dimensions[kHeadDim].min = family.dimensions[kHeadDim].max = traits.at("head_dim");
  return family;
}

PagedBatch paged_batch(PointView x) {
  return {x[kSequences], x[kTokens],  x[kHeads], x[kKvHeads],
          x[kHeadDim],   x[kQueries], x[kKeys],  x.size() > kWindow ? x[kWindow] : 0};
}

TypicalLengths::TypicalLengths(PointView point) {
  Point mended(point.begin(), point.end());
  mend(mended);
  batch = paged_batch(mended);
  std::int64_t spare = batch.tokens - batch.sequences;
  for (std::int64_t i = 0; i < batch.sequences; ++i) {
    const std::int64_t queries = 1 + std::min(spare, batch.max_q_len - 1);
    spare -= queries - 1;
    query_starts.push_back(query_starts.back() + queries);
    kv_lens.push_back(queries + (batch.max_kv_len - batch.max_q_len) * (100 - i * 47 % 76) / 100);
  }
}

}  // namespace wavetune::detail
