#include "ops/attention/launch.hpp"

#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "family/core/mapping.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

/// Blocks are counted in 31 bits. A tile holds at least 4 tokens, and is split at most 16 ways.
constexpr double kMostQueries = 0x1p28;

/// One of the four tensors.
struct Operand {
  const void* data;
  AttentionStrides strides;
  std::int64_t heads;
  std::int64_t tokens;

  Operand(const void* address, AttentionStrides given, std::int64_t head_count,
          std::int64_t token_count, std::int64_t head_dim)
      : data(address), strides(given), heads(head_count), tokens(token_count) {
    if (given.batch == 0 && given.head == 0 && given.token == 0) {
      strides = {heads * tokens * head_dim, tokens * head_dim, head_dim};
    }
  }

  [[nodiscard]] int batched() const { return strides.batch != 0 ? 1 : 0; }
};

void validate_operand(const char* name, const Operand& operand) {
  validate_array(name, operand.data);
  const AttentionStrides& strides = operand.strides;
  for (const std::int64_t stride : {strides.batch, strides.head, strides.token}) {
    if (stride < 0 || stride > kLongestStride || stride % kSideMultiple != 0) {
      reject("the strides of {} must be multiples of 8 from 0 to below 2^39, not {}, {} and {}",
             name, strides.batch, strides.head, strides.token);
    }
  }
  if ((strides.head == 0 && operand.heads > 1) || (strides.token == 0 && operand.tokens > 1)) {
    reject("of the strides of {}, only the batch's may be 0; pass shared heads once, as kv_heads",
           name);
  }
}

void validate_sequences(const char* name, const Sequences& sequences) {
  if ((sequences.begin == nullptr) != (sequences.end == nullptr)) {
    reject("{} needs both begin and end, or neither", name);
  }
  validate_address(name, sequences.begin, 4);
  validate_address(name, sequences.end, 4);
}

/// The most tokens that a sequence can have on an axis of `tokens`.
std::int64_t longest(const Sequences& sequences, std::int64_t tokens) {
  const bool bounded = sequences.begin != nullptr && sequences.longest > 0;
  return bounded ? std::min(sequences.longest, tokens) : tokens;
}

attention_kernel::Axis axis_of(const Sequences& sequences, std::int64_t tokens, int box) {
  const auto whole = static_cast<int>(std::min<std::int64_t>(tokens, box));
  // Sequences start anywhere, so their boxes meet the edge in many ways, but seldom.
  const int rest = sequences.begin == nullptr ? static_cast<int>(tokens % box) : 0;
  return {.begin = sequences.begin,
          .end = sequences.end,
          .tokens = static_cast<int>(tokens),
          .longest = static_cast<int>(longest(sequences, tokens)),
          .whole_tokens = whole,
          .edge_tokens = rest == 0 ? whole : rest};
}

BoxMaps maps_of(const Operand& operand, const AttentionArguments& x,
                const attention_kernel::Axis& axis, int box_heads) {
  const auto map = [&](int box_tokens) {
    const AttentionStrides& strides = operand.strides;
    return make_tensor_map(
        operand.data, x.type,
        {{x.head_dim, 1, sm90::kBoxK},
         {operand.heads, stride_or(strides.head, x.head_dim), box_heads},
         {operand.tokens, stride_or(strides.token, x.head_dim), box_tokens},
         {operand.batched() != 0 ? x.batch : 1, stride_or(strides.batch, x.head_dim), 1}});
  };
  const TensorMap whole = map(axis.whole_tokens);
  return {whole, axis.edge_tokens == axis.whole_tokens ? whole : map(axis.edge_tokens)};
}

}  // namespace

Problem problem_of(const AttentionArguments& x, DataType type) {
  const std::int64_t keys = longest(x.keys, x.kv_len);
  const std::int64_t queries = longest(x.queries, x.q_len);
  // Queries that see no key cost next to nothing.
  return {type,
          {x.head_dim},
          {x.batch, x.heads, x.kv_heads, x.causal ? std::min(queries, keys) : queries, keys,
           x.head_dim, x.causal ? 1 : 0}};
}

void validate_attention_size(const AttentionArguments& x) {
  constexpr std::int64_t kMostHeads = 1 << 16;
  attention_op.trait_index(0, x.head_dim);
  validate_count("batch", x.batch, 0);
  validate_count("heads", x.heads, 1, kMostHeads);
  validate_count("kv_heads", x.kv_heads, 1, kMostHeads);
  validate_count("q_len", x.q_len, 0);
  validate_count("kv_len", x.kv_len, 0);
  validate_count("queries.longest", x.queries.longest, 0);
  validate_count("keys.longest", x.keys.longest, 0);
  if (x.heads % x.kv_heads != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", x.heads, x.kv_heads);
  }
}

void validate_attention(const AttentionArguments& x) {
  validate_attention_size(x);
  attention_op.type_index(x.type);
  if (!(x.scale >= 0 && std::isfinite(x.scale))) {
    reject("scale must be above 0, or 0 for the usual one, not {}", x.scale);
  }
  if (is_empty(x)) return;
  if (static_cast<double>(x.batch * x.heads) *
          static_cast<double>(longest(x.queries, x.q_len) + 3) >
      kMostQueries) {
    reject("one call takes up to 2^28 queries over all sequences and heads; split the batch");
  }
  validate_sequences("queries", x.queries);
  validate_sequences("keys", x.keys);
  const Operand out(x.out, x.out_strides, x.heads, x.q_len, x.head_dim);
  validate_operand("q", {x.q, x.q_strides, x.heads, x.q_len, x.head_dim});
  validate_operand("out", out);
  if (out.batched() == 0 && x.batch > 1 && x.queries.begin == nullptr) {
    reject("out has a batch stride of 0, so `queries` must say where each sequence lies");
  }
  if (x.kv_len == 0) return;
  validate_operand("k", {x.k, x.k_strides, x.kv_heads, x.kv_len, x.head_dim});
  validate_operand("v", {x.v, x.v_strides, x.kv_heads, x.kv_len, x.head_dim});
}

void run_attention(Runner& runner, const AttentionArguments& x, Stream stream) {
  validate_attention(x);
  if (is_empty(x)) return;
  const auto [kernel, variant] = runner.pick(problem_of(x, x.type));
  launch_attention(kernel, variant.as<AttentionVariant>(), x, stream);
}

void launch_attention(const CompiledKernel& kernel, const AttentionVariant& variant,
                      const AttentionArguments& x, Stream stream) {
  const Operand q(x.q, x.q_strides, x.heads, x.q_len, x.head_dim);
  const Operand k(x.k, x.k_strides, x.kv_heads, x.kv_len, x.head_dim);
  const Operand v(x.v, x.v_strides, x.kv_heads, x.kv_len, x.head_dim);
  const Operand out(x.out, x.out_strides, x.heads, x.q_len, x.head_dim);
  const auto group = static_cast<int>(x.heads / x.kv_heads);
  const auto pack = static_cast<int>(core::packed_heads(group, variant.pack_heads));
  const int tile_tokens = variant.block_m / pack;
  const attention_kernel::Axis queries = axis_of(x.queries, x.q_len, tile_tokens);
  const attention_kernel::Axis keys = axis_of(x.keys, x.kv_len, variant.block_n);
  const auto packs = static_cast<int>(x.heads / pack);
  const auto pack_tiles = static_cast<int>(ceil_div(queries.longest, tile_tokens));
  const double scale = x.scale > 0 ? x.scale : 1 / std::sqrt(static_cast<double>(x.head_dim));
  const attention_kernel::Problem problem{
      .out = x.out,
      .out_batch_stride = out.strides.batch,
      .out_head_stride = out.strides.head,
      .out_token_stride = out.strides.token,
      .queries = queries,
      .keys = keys,
      .q_batched = q.batched(),
      .k_batched = k.batched(),
      .v_batched = v.batched(),
      .pack = pack,
      .per_pack = static_cast<int>(ceil_div(1 << 16, pack)),
      .packs = packs,
      .packs_per_kv_head = group / pack,
      .tile_tokens = tile_tokens,
      .pack_tiles = pack_tiles,
      .tiles = static_cast<int>(x.batch) * packs * pack_tiles,
      .causal = x.causal ? 1 : 0,
      .uneven = x.causal && queries.longest > keys.longest / 2 ? 1 : 0,
      .scale = static_cast<float>(scale * std::numbers::log2e)};

  // Lengths that only the GPU knows cannot be balanced ahead; the hardware then deals the tiles.
  const bool persistent = variant.split_k == 1 && queries.begin == nullptr && keys.begin == nullptr;
  const int blocks =
      persistent ? std::min(problem.tiles, kernel.wave_blocks()) : problem.tiles * variant.split_k;
  const BoxMaps q_maps = maps_of(q, x, queries, pack);
  // With no keys nothing is loaded through their maps.
  kernel.launch({static_cast<unsigned>(blocks)}, stream, q_maps,
                x.kv_len > 0 ? maps_of(k, x, keys, 1) : q_maps,
                x.kv_len > 0 ? maps_of(v, x, keys, 1) : q_maps, problem);
}

}  // namespace wavetune::detail
