#include "ops/paged_attention/launch.hpp"

#include <cmath>

#include <algorithm>
#include <numbers>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

using paged_kernel::Job;

/// Tiles are counted in 31 bits.
constexpr std::int64_t kMostQueries = std::int64_t{1} << 28;
/// The swizzle repeats every eight rows, so a box of keys must start on such a row.
constexpr int kPageMultiple = 8;

TokenStrides filled(TokenStrides given, const PagedBatch& batch) {
  return {stride_or(given.token, batch.heads * batch.head_dim),
          stride_or(given.head, batch.head_dim)};
}

CacheStrides filled(CacheStrides given, const PagedBatch& batch, std::int64_t page_size) {
  const std::int64_t token = batch.kv_heads * batch.head_dim;
  return {stride_or(given.page, page_size * token), stride_or(given.token, token),
          stride_or(given.head, batch.head_dim)};
}

void validate_tensor(const char* name, const void* data,
                     std::initializer_list<std::int64_t> strides, int multiple = kSideMultiple) {
  validate_array(name, data);
  for (const std::int64_t stride : strides) {
    if (stride < 0 || stride > kLongestStride || stride % multiple != 0) {
      reject("the strides of {} must be multiples of {} from 0 to below 2^39, not {}", name,
             multiple, stride);
    }
  }
}

/// How many heads that share their keys share a tile too: the number that needs the fewest tiles.
int heads_in_a_tile(const PagedBatch& batch, int block_m) {
  const auto group = static_cast<int>(batch.heads / batch.kv_heads);
  const std::int64_t longest = std::min(batch.max_q_len, batch.tokens);
  const std::int64_t others = std::max<std::int64_t>(batch.sequences - 1, 0);
  const std::int64_t usual = others == 0 ? 0 : ceil_div(batch.tokens - longest, others);
  int best = 1;
  std::int64_t fewest = INT64_MAX;
  for (int pack = 1; pack <= std::min(group, block_m); ++pack) {
    if (group % pack != 0) continue;
    const int tokens = block_m / pack;
    const std::int64_t tiles =
        group / pack * (ceil_div(longest, tokens) + others * ceil_div(usual, tokens));
    // Larger packs waste less at the causal edge, which is worth a few tiles.
    if (tiles - tiles / 16 <= fewest) best = pack;
    fewest = std::min(fewest, tiles);
  }
  return best;
}

/// In units of 10 ns on an H100, scaled from a tile of 128 rows, keys and features. Only the
/// balance between the blocks depends on them.
paged_kernel::Costs costs_of(const PagedVariant& variant, int cache_bytes) {
  const auto scaled = [](int cost, int rows, int columns) { return cost * rows * columns >> 14; };
  // The softmax takes as long at any head size.
  const int features = (variant.head_dim + 32) * 128 / 160;
  return {.step = scaled(85, variant.block_n, features),
          .slab = scaled(50, variant.block_n, features),
          .fetch = scaled(130 * cache_bytes, variant.block_n, variant.head_dim),
          .tile = 30,
          .tile_slab = scaled(90, 128, variant.head_dim),
          .cutting = 200 + scaled(600, variant.block_m, variant.head_dim)};
}

TensorMap cache_map(const void* data, CacheStrides given, const PagedBatch& batch,
                    const PagedLayer& layer, int box_tokens) {
  const CacheStrides strides = filled(given, batch, layer.page_size);
  // A wider fetch pays where a key's value lies in the next line. Elsewhere that line may belong to
  // another head, which another SM reads at another time.
  const bool paired = layer.v_cache == static_cast<const std::byte*>(layer.k_cache) + 128;
  const int fetch_bytes = paired ? 256 : 128;
  const int features = batch.fp8_cache ? static_cast<int>(batch.head_dim) : sm90::kBoxK;
  return make_tensor_map(data, cache_type(batch, layer),
                         {{batch.head_dim, 1, features},
                          {batch.kv_heads, strides.head, 1},
                          {layer.page_size, strides.token, box_tokens},
                          {layer.pages, strides.page, 1}},
                         fetch_bytes);
}

}  // namespace

void validate_paged_batch(const PagedBatch& batch) {
  constexpr std::int64_t kMostHeads = 1 << 16;

  validate_count("sequences", batch.sequences, 0, paged_kernel::kMostSequences);
  validate_count("tokens", batch.tokens, 0);
  validate_count("heads", batch.heads, 1, kMostHeads);
  validate_count("kv_heads", batch.kv_heads, 1, kMostHeads);
  validate_count("max_q_len", batch.max_q_len, 0);
  validate_count("max_kv_len", batch.max_kv_len, 0, paged_kernel::kMostKeys);
  validate_count("window", batch.window, 0, INT64_MAX);
  if (batch.heads % batch.kv_heads != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", batch.heads, batch.kv_heads);
  }
  if ((batch.tokens + batch.sequences) * batch.heads > kMostQueries) {
    reject("one call takes up to 2^28 queries over all heads; split the batch");
  }
}

void validate_paged_layer(const PagedBatch& batch, const PagedLayer& x) {
  if (!(x.scale >= 0 && std::isfinite(x.scale))) {
    reject("scale must be above 0, or 0 for the usual one, not {}", x.scale);
  }
  if (!(x.soft_cap >= 0 && std::isfinite(x.soft_cap))) {
    reject("soft_cap must be above 0, or 0 for none, not {}", x.soft_cap);
  }
  validate_count("pages", x.pages, 1);
  validate_count("page_size", x.page_size, 1, paged_kernel::kMostKeys);
  validate_count("block_table_columns", x.block_table_columns, 1);
  validate_count("block_table_stride", x.block_table_stride, 0, kLongestStride);
  if (x.page_size % kPageMultiple != 0 && x.block_table_columns > 1) {
    reject("page_size must be a multiple of 8, not {}", x.page_size);
  }
  const CacheStrides k = filled(x.k_strides, batch, x.page_size);
  const CacheStrides v = filled(x.v_strides, batch, x.page_size);
  validate_tensor("q", x.q, {x.q_strides.token, x.q_strides.head});
  validate_tensor("out", x.out, {x.out_strides.token, x.out_strides.head});
  const int unit = 16 / element_bytes(cache_type(batch, x));
  validate_tensor("k_cache", x.k_cache, {k.page, k.token, k.head}, unit);
  validate_tensor("v_cache", x.v_cache, {v.page, v.token, v.head}, unit);
  if (!batch.fp8_cache && (x.k_scale != nullptr || x.v_scale != nullptr)) {
    reject("k_scale and v_scale are for an FP8 cache, and the batch does not set fp8_cache");
  }
  validate_address("k_scale", x.k_scale, 4);
  validate_address("v_scale", x.v_scale, 4);
  validate_array("block_table", x.block_table, 4);
  validate_array("schedule", x.schedule);
  validate_array("workspace", x.workspace);
  if (x.sinks == nullptr) return;
  if (x.sinks_type != DataType::fp32 && x.sinks_type != x.type) {
    reject("sinks must be fp32 or {}, not {}", type_name(x.type), type_name(x.sinks_type));
  }
  validate_address("sinks", x.sinks, element_bytes(x.sinks_type));
}

PagedLaunch::PagedLaunch(const Device& device, const PagedVariant& variant, const PagedBatch& batch)
    : variant_(variant), batch_(batch) {
  const int pack = heads_in_a_tile(batch, variant.block_m);
  const auto packs = static_cast<int>(batch.heads / pack);

  const int cache_bytes = batch.fp8_cache ? 1 : 2;
  const std::int64_t key_bytes = batch.kv_heads * batch.head_dim * 2 * cache_bytes;
  scheduling_ = {.sequences = static_cast<int>(batch.sequences),
                 .tokens = static_cast<int>(batch.tokens),
                 .window = static_cast<int>(
                     batch.window == 0 ? kLongestSide : std::min(batch.window, kLongestSide)),
                 .tile_tokens = variant.block_m / pack,
                 .pack = pack,
                 .step_keys = variant.block_n,
                 .strip_tiles = packs,

                 .blocks = std::min(device.sms, paged_kernel::kMostBlocks),
                 .cached_keys = static_cast<int>(device.l2_bytes / key_bytes),
                 .costs = costs_of(variant, cache_bytes)};
}

std::int64_t PagedLaunch::most_tiles() const {
  return is_empty(batch_) ? 0 : std::int64_t{scheduling_.most_strips()} * scheduling_.strip_tiles;
}

std::int64_t PagedLaunch::slot_rows() const {
  return std::int64_t{2} * scheduling_.blocks * variant_.block_m;
}

std::int64_t PagedLaunch::schedule_bytes() const {
  const std::int64_t jobs = paged_kernel::job_of_tile(scheduling_.blocks, 0) + most_tiles();
  return jobs * std::int64_t{sizeof(Job)} + round_up(most_tiles() * 8, 16);
}

std::int64_t PagedLaunch::workspace_bytes() const {
  return slot_rows() * (batch_.head_dim + 1) * 4;
}

paged_kernel::Batch PagedLaunch::scheduling(const std::int32_t* query_starts,
                                            const std::int32_t* kv_lens, void* schedule) const {
  paged_kernel::Batch batch = scheduling_;
  batch.query_starts = query_starts;
  batch.kv_lens = kv_lens;
  batch.jobs = static_cast<Job*>(schedule);
  batch.ends = reinterpret_cast<long long*>(
      batch.jobs + paged_kernel::job_of_tile(batch.blocks, 0) + most_tiles());
  return batch;
}

void PagedLaunch::attend(const CompiledKernel& kernel, const CompiledKernel& merge,
                         const PagedLayer& x, Stream stream) const {
  const TokenStrides out = filled(x.out_strides, batch_);
  const paged_kernel::Results results{
      .out = x.out,
      .out_token_stride = out.token,
      .out_head_stride = out.head,
      .part_rows = static_cast<float*>(x.workspace),
      .part_weights = static_cast<float*>(x.workspace) + slot_rows() * batch_.head_dim,
      .pack = scheduling_.pack,
      .per_pack = static_cast<int>(ceil_div(1 << 16, scheduling_.pack))};

  // Small boxes, so that little is read past a sequence's end. A sequence with one page may have
  // boxes that pass that page's edge.
  const int widest_box = std::gcd(variant_.block_n, 32);
  const auto page_tokens = static_cast<int>(x.page_size);
  const int box_tokens =
      x.block_table_columns == 1 ? widest_box : std::gcd(page_tokens, widest_box);
  const double scale = x.scale > 0 ? x.scale : 1 / std::sqrt(static_cast<double>(batch_.head_dim));
  const bool capped = x.soft_cap > 0;
  paged_kernel::Problem problem{results};
  problem.jobs = static_cast<const Job*>(x.schedule);
  problem.block_table = x.block_table;
  problem.block_table_stride = stride_or(x.block_table_stride, x.block_table_columns);
  problem.block_table_columns = static_cast<int>(x.block_table_columns);
  problem.sequences = scheduling_.sequences;
  problem.sinks = x.sinks;
  problem.float_sinks = x.sinks_type == DataType::fp32 ? 1 : 0;
  problem.group = static_cast<int>(batch_.heads / batch_.kv_heads);
  problem.tile_tokens = scheduling_.tile_tokens;
  problem.query_box_tokens = std::min(scheduling_.tile_tokens, scheduling_.tokens);
  problem.page_tokens = page_tokens;
  problem.box_tokens = box_tokens;
  problem.step_boxes = variant_.block_n / box_tokens;
  problem.window = scheduling_.window;
  problem.cap_scale = capped ? static_cast<float>(scale / x.soft_cap) : 0;
  problem.scale = static_cast<float>((capped ? x.soft_cap : scale) * std::numbers::log2e);
  // Not where neighbouring heads share lines, as packed ones of size 96 do.
  const int line = sm90::kBoxRowBytes / element_bytes(cache_type(batch_, x));
  problem.evict = filled(x.k_strides, batch_, x.page_size).head % line == 0 ? 1 : 0;
  problem.half = x.type == DataType::fp16 ? 1 : 0;
  problem.k_scale = x.k_scale;
  problem.v_scale = x.v_scale;

  const int plain_keys = problem.window - problem.tile_tokens - variant_.block_n + 2;
  problem.plain_keys = capped ? 0 : std::max(plain_keys, 0);

  const TokenStrides q = filled(x.q_strides, batch_);
  const auto query_map = [&](int tokens) {
    return make_tensor_map(x.q, x.type,
                           {{batch_.head_dim, 1, sm90::kBoxK},
                            {batch_.heads, q.head, scheduling_.pack},
                            {batch_.tokens, q.token, tokens}});
  };
  const auto blocks = static_cast<unsigned>(scheduling_.blocks);
  kernel.launch({blocks}, stream, BoxMaps{query_map(problem.query_box_tokens), query_map(1)},
                cache_map(x.k_cache, x.k_strides, batch_, x, box_tokens),
                cache_map(x.v_cache, x.v_strides, batch_, x, box_tokens), problem);

  // Each pass of the merge waits for L2, so a slot gets blocks in proportion to its rows. Those of
  // an empty slot end at once.
  constexpr int kFeaturesPerBlock = 4096;
  const std::int64_t rows =
      std::clamp<std::int64_t>(batch_.max_q_len, 1, scheduling_.tile_tokens) * scheduling_.pack;
  const auto layers =
      static_cast<unsigned>(ceil_div(rows * std::min(variant_.head_dim, 128), kFeaturesPerBlock));
  merge.launch({2 * blocks, layers}, stream, results,
               problem.jobs + paged_kernel::job_of_slot(scheduling_.blocks, 0), variant_.block_m,
               variant_.head_dim);
}

}  // namespace wavetune::detail
