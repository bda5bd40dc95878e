// Which layer is of which kind.

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "hf_config/builder.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kMostLayers = 4096;

bool has_any(std::string_view text, std::string_view parts) {
  return std::ranges::any_of(split(parts, ' '),
                             [&](auto part) { return text.find(part) != text.npos; });
}

/// Each layer's type. Empty if the config does not list them.
std::vector<std::string> listed_types(Fields& fields) {
  std::vector<std::string> types;
  for (const char block : fields.text({"hybrid_override_pattern"})) {
    types.emplace_back(block == 'm'   ? "mamba"
                       : block == 'e' ? "moe"
                       : block == '-' ? "mlp"
                       : block == '*' ? "attention"
                                      : std::string(1, block));
  }
  const auto listed = fields.list({"layer_types", "layers_block_type"});
  return types.empty() && listed ? *listed : types;
}

std::string type_by_rule(Fields& fields, std::int64_t layer) {
  const std::int64_t full_every = fields.number_or_zero({"full_attention_interval"});
  if (full_every > 0) return (layer + 1) % full_every == 0 ? "full" : "linear_attention";
  const std::int64_t global_every = fields.number_or_zero({"sliding_window_pattern"});
  const bool slides = fields.number({"use_sliding_window"}) != 0 &&
                      layer >= fields.number_or_zero({"max_window_layers"}) &&
                      (global_every == 0 || (layer + 1) % global_every != 0);
  return slides ? "sliding" : "full";
}

std::int64_t layer_count(Fields& fields, std::int64_t listed) {
  const Fields::Names names = {"num_hidden_layers", "n_layer", "n_layers", "num_layers"};
  const std::int64_t count =
      fields.number(names) || listed == 0 ? fields.require(names, "the number of layers") : listed;
  if (count > kMostLayers) reject("it has {} layers, and {} are the most", count, kMostLayers);
  if (listed > 0 && listed < count) {
    reject("it has {} layers, but lists the types of {}", count, listed);
  }
  return count;
}

std::set<std::string> as_set(const std::optional<std::vector<std::string>>& items) {
  return items ? std::set(items->begin(), items->end()) : std::set<std::string>();
}

/// For each layer, whether it has experts if the model has any.
std::vector<bool> sparse_layers(Fields& fields, std::int64_t count) {
  const std::int64_t first =
      fields.number_or_zero({"first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"});
  const std::int64_t step =
      fields.number({"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"})
          .value_or(1);
  const auto dense_layers = as_set(fields.list({"mlp_only_layers"}));
  const auto chosen = fields.list({"moe_layers"});
  const auto chosen_layers = as_set(chosen);
  const auto frequencies = fields.list({"moe_layer_freq"});
  const std::int64_t period = frequencies ? 1 : fields.number({"moe_layer_freq"}).value_or(1);
  const auto kinds = fields.list({"mlp_layer_types"});
  const auto& each = kinds ? kinds : frequencies;
  if (each && std::ssize(*each) < count) reject("it lists too few layers as dense or sparse");

  const auto is_sparse = [&](std::int64_t i) {
    if (each) return (*each)[i] != "dense" && (*each)[i] != "0";
    if (chosen) return chosen_layers.contains(std::to_string(i));
    return i >= first && !dense_layers.contains(std::to_string(i)) && step > 0 &&
           (i + 1) % step == 0 && period > 0 && i % period == 0;
  };
  std::vector<bool> sparse(count);
  for (std::int64_t i = 0; i < count; ++i) sparse[i] = is_sparse(i);
  return sparse;
}

void add_block(ModelBuilder& model, const std::string& type) {
  if (type == "moe") {
    add_experts(model);
  } else if (type == "mlp") {
    add_dense_mlp(model);
  } else if (type == "mamba" || (type == "linear_attention" &&
                                 model.fields.number({"mamba_num_heads", "mamba_n_heads"}))) {
    add_state_space(model);
  } else if (type == "linear_attention") {
    add_linear_attention(model);
  } else if (has_any(type, "sliding chunked")) {
    add_attention(model, Reach::sliding);
  } else if (has_any(type, "full attention")) {
    add_attention(model, Reach::full);
  } else {
    reject("it has layers of the type {}, which is not known", quote(type));
  }
}

bool looks_structural(const std::string& field) {
  return has_any(field,
                 "_dim _size _rank _heads expert moe_ ffn mamba ssm_ conv per_layer shared_layers "
                 "_layer_period _layer_ids double_wide cross_att encoder_decoder "
                 "block_configs index_topk_ index_skip compress no_rope") &&
         !has_any(
             field,
             "_bias _eps _loss _coef _scal _factor _dtype _act dropout softcap norm chunk_size "
             "conv_kernel block_size type_vocab vocab_size_per kernels rotary rope vision "
             "audio image video mtp_");
}

}  // namespace

ModelShapes model_shapes(const Fields& fields, Parallelism parallelism) try {
  ModelBuilder model(fields, parallelism);
  supply_defaults(model);
  model.hidden = model.fields.require({"hidden_size", "n_embd", "d_model", "n_embed", "dim"},
                                      "the hidden size");
  const bool has_experts = expert_count(model.fields) > 0;
  const std::vector<std::string> types = listed_types(model.fields);
  const std::vector<bool> sparse =
      sparse_layers(model.fields, layer_count(model.fields, std::ssize(types)));
  // Whether a layer is a mixer or a feed-forward block, and not one of each.
  const bool single_blocks =
      !model.fields.text({"hybrid_override_pattern"}).empty() ||
      std::ranges::count(types, "moe") + std::ranges::count(types, "mlp") > 0;
  const bool dense_beside_experts = model.fields.number_or_zero({"enable_moe_block"}) != 0;
  for (std::int64_t layer = 0; layer < std::ssize(sparse); ++layer) {
    model.layer = layer;
    add_block(model, types.empty() ? type_by_rule(model.fields, layer) : types[layer]);
    if (single_blocks) continue;
    const bool is_sparse = has_experts && sparse[layer];
    if (!is_sparse || dense_beside_experts) add_dense_mlp(model);
    if (is_sparse) add_experts(model);
  }
  const std::int64_t words =
      model.fields.require({"vocab_size", "padded_vocab_size"}, "the vocabulary's size");
  model.add_gemm("lm_head", ceil_div(words, parallelism.tensor), model.hidden);

  // It has a use only if some layer is dense.
  model.fields.list({"intermediate_size", "intermediate_size_mlp", "sliding_window", "ep_size"});
  std::ranges::copy_if(model.fields.unread(), std::back_inserter(model.result.ignored),
                       looks_structural);
  return model.finish();
} catch (const InputError& error) {
  // What seems to be missing may then be given for each layer.
  for (const auto& [name, value] : fields.all()) {
    if (value.is_array() && !value.empty() && value.front().is_object()) {
      reject("{}. Its field {} is not understood", error.what(), quote(name));
    }
  }
  throw;
}

}  // namespace wavetune::detail
