// Which layer is of which kind.

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "hf_config/builder.hpp"
#include "hf_config/defaults.hpp"
#include "store/files.hpp"
#include "store/json.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kMostLayers = 4096;

bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool has_any(std::string_view text, std::string_view parts) {
  return std::ranges::any_of(split(parts, ' '), [&](auto part) { return has(text, part); });
}

/// Reads the fields that say something of every layer once, and then answers for each.
class Layout {
 public:
  explicit Layout(Fields& fields) : fields_(fields) {
    for (const char block : fields.text({"hybrid_override_pattern"})) {
      types_.emplace_back(block == 'm'   ? "mamba"
                          : block == 'e' ? "moe"
                          : block == '-' ? "mlp"
                          : block == '*' ? "attention"
                                         : std::string(1, block));
    }
    const auto listed = fields.list({"layer_types", "layers_block_type"});
    single_blocks_ = !types_.empty();
    if (types_.empty()) types_ = listed.value_or(types_);
    single_blocks_ |= std::ranges::count(types_, "moe") + std::ranges::count(types_, "mlp") > 0;

    const Fields::Names names = {"num_hidden_layers", "n_layer", "n_layers", "num_layers"};
    count_ = fields.number(names) || types_.empty() ? fields.require(names, "the number of layers")
                                                    : std::ssize(types_);
    if (count_ > kMostLayers) reject("it has {} layers, and {} are the most", count_, kMostLayers);
    if (!types_.empty() && std::ssize(types_) < count_) {
      reject("it has {} layers, but lists the types of {}", count_, types_.size());
    }
    sparse_ = sparse_layers();
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  /// Whether a layer is a mixer or a feed-forward block, and not one of each.
  [[nodiscard]] bool single_blocks() const { return single_blocks_; }
  [[nodiscard]] bool sparse(std::int64_t layer) const { return sparse_[layer]; }

  std::string type(std::int64_t layer) {
    const std::int64_t full_every = fields_.number({"full_attention_interval"}).value_or(0);
    if (!types_.empty()) return types_[layer];
    if (full_every > 0) return (layer + 1) % full_every == 0 ? "full" : "linear_attention";
    const std::int64_t global_every = fields_.number({"sliding_window_pattern"}).value_or(0);
    const bool slides = fields_.number({"use_sliding_window"}).value_or(1) != 0 &&
                        layer >= fields_.number({"max_window_layers"}).value_or(0) &&
                        (global_every == 0 || (layer + 1) % global_every != 0);
    return slides ? "sliding" : "full";
  }

 private:
  std::vector<bool> sparse_layers() {
    std::vector<bool> sparse(count_, expert_count(fields_) > 0);
    const auto keep = [&](const auto& holds) {
      for (std::int64_t i = 0; i < count_; ++i) sparse[i] = sparse[i] && holds(i);
    };
    const auto among = [](const std::vector<std::string>& items) {
      return [all = std::set(items.begin(), items.end())](std::int64_t layer) {
        return all.contains(std::to_string(layer));
      };
    };
    const std::int64_t first =
        fields_.number({"first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"})
            .value_or(0);
    const std::int64_t step =
        fields_.number({"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"})
            .value_or(1);
    const auto dense =
        among(fields_.list({"mlp_only_layers"}).value_or(std::vector<std::string>{}));
    const auto chosen = fields_.list({"moe_layers"});
    const auto frequencies = fields_.list({"moe_layer_freq"});
    const std::int64_t period = frequencies ? 1 : fields_.number({"moe_layer_freq"}).value_or(1);
    const auto kinds = fields_.list({"mlp_layer_types"});

    if (const auto& each = kinds ? kinds : frequencies) {
      if (std::ssize(*each) < count_) reject("it lists too few layers as dense or sparse");
      keep([&](std::int64_t i) { return (*each)[i] != "dense" && (*each)[i] != "0"; });
    } else if (chosen) {
      keep(among(*chosen));
    } else {
      keep([&](std::int64_t i) {
        return i >= first && !dense(i) && step > 0 && (i + 1) % step == 0 && period > 0 &&
               i % period == 0;
      });
    }
    return sparse;
  }

  Fields& fields_;
  std::vector<std::string> types_;
  std::vector<bool> sparse_;
  std::int64_t count_ = 0;
  bool single_blocks_ = false;
};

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
                 "_layer_period _layer_ids double_wide cross_att encoder_decoder") &&
         !has_any(
             field,
             "_bias _eps _loss _coef _scal _factor _dtype _act dropout softcap norm chunk_size "
             "conv_kernel block_size type_vocab vocab_size_per kernels rotary rope vision "
             "audio image video mtp_");
}

}  // namespace

ModelShapes model_shapes(Fields fields, Parallelism parallelism) {
  ModelBuilder model(std::move(fields), parallelism);
  supply_defaults(model);
  model.hidden = model.fields.require({"hidden_size", "n_embd", "d_model", "n_embed", "dim"},
                                      "the hidden size");
  if (parallelism.expert > 1 && expert_count(model.fields) == 0) {
    reject("it has no experts, so --ep has no meaning");
  }
  Layout layout(model.fields);
  const bool dense_beside_experts = model.fields.number({"enable_moe_block"}).value_or(0) != 0;
  for (std::int64_t layer = 0; layer < layout.count(); ++layer) {
    add_block(model, layout.type(layer));
    if (layout.single_blocks()) continue;
    if (!layout.sparse(layer) || dense_beside_experts) add_dense_mlp(model);
    if (layout.sparse(layer)) add_experts(model);
  }
  const std::int64_t words =
      model.fields.require({"vocab_size", "padded_vocab_size"}, "the vocabulary's size");
  model.add_gemm("lm_head", ceil_div(words, parallelism.tensor), model.hidden);

  // It has a use only if some layer is dense.
  model.fields.list({"intermediate_size", "intermediate_size_mlp", "sliding_window", "ep_size"});
  std::ranges::copy_if(model.fields.unread(), std::back_inserter(model.result.ignored),
                       looks_structural);
  return std::move(model.result);
}

ModelShapes read_model_shapes(std::filesystem::path path, const Fields::Settings& settings,
                              Parallelism parallelism) {
  if (std::error_code error; std::filesystem::is_directory(path, error)) path /= "config.json";
  std::string text = read_file(path, kLargestJsonBytes);
  try {
    return model_shapes(Fields(std::move(text), settings), parallelism);
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace wavetune::detail
