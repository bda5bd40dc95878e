// The layers that mix tokens: attention, and what takes its place.

#include "base/fail.hpp"
#include "hf_config/builder.hpp"

namespace wavetune::detail {
namespace {

using Kind = Family::Kind;

std::int64_t window_of(Fields& fields, Reach reach) {
  if (reach == Reach::full) return 0;
  return fields.number_or_zero({"sliding_window", "attention_chunk_size", "window_size"});
}

/// A small attention of its own, copied on each GPU, that chooses the keys for the real one.
void add_indexer(ModelBuilder& model, std::int64_t query_rank) {
  const std::int64_t heads = model.fields.number_or_zero({"index_n_heads"});
  if (heads == 0) return;
  if (const auto types = model.fields.list({"indexer_types"})) {
    // The list follows from these. A layer that is not "full" takes an earlier one's keys.
    model.fields.list({"index_topk_freq", "index_topk_pattern", "index_skip_topk_offset"});
    if (model.layer < types->size() && (*types)[model.layer] != "full") return;
  }
  const std::int64_t size = model.fields.require({"index_head_dim"}, "the indexer's head size");
  model.add_gemm("index_q", heads * size, query_rank);
  model.add_gemm("index_k", size, model.hidden);
  model.add_gemm("index_weights", heads, model.hidden);
}

/// As in a prefill, where keys and values are expanded from the latent vector.
void add_latent(ModelBuilder& model, std::int64_t heads, std::int64_t kv_rank, Reach reach) {
  Fields& fields = model.fields;
  const std::int64_t plain = fields.require({"qk_nope_head_dim"}, "the keys' size");
  const std::int64_t rotary = fields.number_or_zero({"qk_rope_head_dim"});
  const std::int64_t value = fields.require({"v_head_dim"}, "the values' size");
  const std::int64_t query_rank = fields.number_or_zero({"q_lora_rank"});
  // These repeat the above, or mean nothing here.
  fields.number({"head_dim", "qk_head_dim", "num_key_value_heads"});

  model.add_gemm(query_rank > 0 ? "qkv_down" : "kv_down", query_rank + kv_rank + rotary,
                 model.hidden);
  model.add_gemm(query_rank > 0 ? "q_up" : "q", heads * (plain + rotary),
                 query_rank > 0 ? query_rank : model.hidden);
  model.add_gemm("kv_up", heads * (plain + value), kv_rank);
  add_indexer(model, query_rank > 0 ? query_rank : model.hidden);
  model.add({.family = Kind::attention,
             .name = "attention",
             .heads = heads,
             .kv_heads = heads,
             .head_dim = plain + rotary,
             .v_head_dim = value,
             .window = window_of(fields, reach)});
  model.add_gemm("out", model.hidden, heads * value);
}

std::int64_t kv_head_count(Fields& fields, std::int64_t heads) {
  const auto stated = fields.number({"num_key_value_heads", "num_kv_heads", "n_head_kv",
                                     "kv_n_heads", "n_kv_heads", "multi_query_group_num"});
  const bool one_head = fields.number_or_zero({"multi_query"}) != 0;
  const bool grouped = fields.number_or_zero({"new_decoder_architecture"}) != 0;
  if (one_head && !grouped) return 1;
  return stated.value_or(0) > 0 ? *stated : heads;
}

std::int64_t head_size(ModelBuilder& model, std::int64_t heads) {
  const auto stated = model.fields.number({"head_dim", "kv_channels", "attention_head_dim"});
  if (stated.value_or(0) > 0) return *stated;
  if (model.hidden % heads != 0) return model.fields.require({"head_dim"}, "the head size");
  return model.assume("head_dim", model.hidden / heads, "the hidden size over the heads");
}

}  // namespace

void add_attention(ModelBuilder& model, Reach reach) {
  Fields& fields = model.fields;
  const std::int64_t all_heads =
      fields.require({"num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"},
                     "the number of attention heads");
  const std::int64_t heads = model.shard(all_heads, "the attention heads");
  if (const std::int64_t rank = fields.number_or_zero({"kv_lora_rank"}); rank > 0) {
    add_latent(model, heads, rank, reach);
    return;
  }

  std::int64_t all_kv_heads = kv_head_count(fields, all_heads);
  std::int64_t size = head_size(model, all_heads);
  const std::int64_t global_size = fields.number_or_zero({"global_head_dim"});
  const std::int64_t global_heads = fields.number_or_zero({"num_global_key_value_heads"});
  const bool keys_are_values =
      fields.number_or_zero({"attention_k_eq_v"}) != 0 && reach == Reach::full;
  if (reach == Reach::full && global_size > 0) size = global_size;
  if (keys_are_values && global_heads > 0) all_kv_heads = global_heads;
  if (all_heads % all_kv_heads != 0) {
    reject("the attention heads ({}) are no multiple of the KV heads ({})", all_heads,
           all_kv_heads);
  }
  const std::int64_t kv_heads = model.shard_or_copy(all_kv_heads, "the KV heads");
  const std::int64_t stated_value = fields.number_or_zero({"v_head_dim"});
  const std::int64_t value = stated_value > 0 ? stated_value : size;
  const std::int64_t gates = fields.number_or_zero({"attn_output_gate"}) != 0 ? heads : 0;

  model.add_gemm("qkv",
                 (heads + gates + kv_heads) * size + (keys_are_values ? 0 : kv_heads * value),
                 model.hidden);
  model.add({.family = Kind::attention,
             .name = "attention",
             .heads = heads,
             .kv_heads = kv_heads,
             .head_dim = size,
             .v_head_dim = value,
             .window = window_of(fields, reach)});
  model.add_gemm("out", model.hidden, heads * value);
}

void add_linear_attention(ModelBuilder& model) {
  Fields& fields = model.fields;
  const auto heads = [&](const char* name) {
    return model.shard(fields.require({name}, "the linear attention's heads"), name);
  };
  const std::int64_t value_heads = heads("linear_num_value_heads");
  const std::int64_t keys =
      heads("linear_num_key_heads") * fields.require({"linear_key_head_dim"}, "their size");
  const std::int64_t values = value_heads * fields.require({"linear_value_head_dim"}, "their size");
  model.add_gemm("linear_qkvz", 2 * (keys + values), model.hidden);
  model.add_gemm("linear_gates", 2 * value_heads, model.hidden);
  model.add_gemm("linear_out", model.hidden, values);
}

void add_state_space(ModelBuilder& model) {
  Fields& fields = model.fields;
  const std::int64_t heads = model.shard(
      fields.require({"mamba_num_heads", "mamba_n_heads"}, "the Mamba-2 heads"), "the Mamba heads");
  const std::int64_t width =
      heads * fields.require({"mamba_head_dim", "mamba_d_head"}, "the Mamba-2 head size");
  const std::int64_t groups = model.shard_or_copy(
      fields.require({"mamba_n_groups", "n_groups"}, "the Mamba-2 groups"), "the Mamba groups");
  const std::int64_t state =
      fields.require({"ssm_state_size", "mamba_d_state"}, "the Mamba-2 state size");
  model.add_gemm("mamba_in", 2 * (width + groups * state) + heads, model.hidden);
  model.add_gemm("mamba_out", model.hidden, width);
}

}  // namespace wavetune::detail
