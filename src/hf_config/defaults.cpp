#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf_config/builder.hpp"

namespace wavetune::detail {
namespace {

struct Default {
  const char* field;
  std::int64_t value;
  /// With spaces between, and without the suffix _text.
  std::string_view model_types;
};

// As of transformers 5.17.
constexpr Default kDefaults[] = {
    {"head_dim", 64, "gpt_oss"},
    {"head_dim", 128,
     "afmoe cohere2_moe cwm ernie4_5 glm glm4 helium hy_v3 llama4 mellum minimax_m2 ministral3 "
     "qwen3 seed_oss solar_open"},
    {"head_dim", 256,
     "gemma gemma2 gemma3 gemma3n gemma4 qwen3_5 qwen3_5_moe qwen3_next vaultgemma"},
    {"num_attention_heads", 8, "gemma3"},
    {"num_key_value_heads", 4, "gemma3"},
    {"vocab_size", 262208, "gemma3"},
    {"sliding_window_pattern", 2, "gemma2"},
    {"sliding_window_pattern", 6, "gemma3"},
    {"gated_mlp", 1, "bitnet"},
    {"attn_output_gate", 1, "afmoe qwen3_5 qwen3_5_moe qwen3_next"},
    {"full_attention_interval", 4, "qwen3_5 qwen3_5_moe qwen3_next"},
    {"shared_expert_gate", 1, "qwen2_moe qwen3_5_moe qwen3_next"},
    {"n_shared_experts", 1, "llama4"},
    {"sliding_window_pattern", 4, "llama4"},
};

/// The tests compare these with the models that transformers builds.
constexpr std::string_view kCheckedTypes =
    "afmoe arcee bitnet bloom deepseek_v3 falcon gemma gemma3 glm4 glm_moe_dsa gpt2 gpt_bigcode "
    "gpt_neox gpt_oss granitemoeshared llama llama4 minicpm3 mistral mixtral olmoe phi phi3 qwen2 "
    "qwen2_moe qwen3 qwen3_5_moe qwen3_moe qwen3_next smollm3 starcoder2";

}  // namespace

void supply_defaults(ModelBuilder& model) {
  std::string type = model.fields.text({"model_type"});
  if (type.ends_with("_text")) type.resize(type.size() - 5);
  if (!type.empty() && std::ranges::count(split(kCheckedTypes, ' '), type) == 0) {
    model.result.ignored.push_back("model_type " + type);
  }
  for (const auto& [field, value, model_types] : kDefaults) {
    if (std::ranges::count(split(model_types, ' '), type) > 0 &&
        model.fields.supply(field, value)) {
      model.assume(field, value, fmt::format("the default of {}", type));
    }
  }
}

}  // namespace wavetune::detail
