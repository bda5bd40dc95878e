#include "hf_config/checkpoint_formats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"

namespace wavetune::detail {
namespace {

using Json = nlohmann::json;

/// Compiling a pattern recurses.
constexpr std::size_t kLongestPattern = 1000;
constexpr std::size_t kLongestName = 40;
constexpr auto kPatternSyntax = std::regex::ECMAScript
#ifdef __GLIBCXX__
                                // Without it, a pattern such as (.*)*x would take years.
                                | std::regex_constants::__polynomial
#endif
    ;

/// Null if it is missing, or if `object` is no object.
const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  return object.contains(name) ? object[name] : kNull;
}

std::string name_of(const Json& value) {
  return (value.is_string() ? value.get<std::string>() : value.dump()).substr(0, kLongestName);
}

std::string fp8_with_blocks(const Json& block) {
  if (block.is_null() || block == Json{128, 128}) return kFp8;
  return "fp8 in blocks of " + replace_all(name_of(block), ",", " ");
}

std::string native_format(const Json& config) {
  const Json& number = member(config, "fmt");
  if (!number.is_null() && number != "e4m3") return "fp8 " + name_of(number);
  return fp8_with_blocks(member(config, "weight_block_size"));
}

std::string compressed_format(const Json& group) {
  const auto number = [](const Json& side) {
    return name_of(member(side, "type")) + name_of(member(side, "num_bits"));
  };
  const Json& weights = member(group, "weights");
  const Json& inputs = member(group, "input_activations");
  if (weights.is_null()) return "";
  if (inputs.is_null()) return fmt::format("{} with 16-bit activations", number(weights));
  if (number(weights) != "float8" || number(inputs) != "float8")
    return fmt::format("{} with {} activations", number(weights), number(inputs));
  const std::string strategy = name_of(member(weights, "strategy"));
  if (strategy == "block") return fp8_with_blocks(member(weights, "block_structure"));
  return strategy == "channel" || strategy == "tensor" ? kFp8 : "fp8 by " + strategy;
}

/// Where checkpoints keep a call's weight within its layer.
std::string_view usual_modules(const std::string& call) {
  static const std::map<std::string, std::string_view> kModules{
      {"qkv", "self_attn.q_proj self_attn.qkv_proj"},
      {"qkv_down", "self_attn.q_a_proj"},
      {"kv_down", "self_attn.kv_a_proj_with_mqa"},
      {"q_up", "self_attn.q_b_proj"},
      {"q", "self_attn.q_proj"},
      {"kv_up", "self_attn.kv_b_proj"},
      {"index_q", "self_attn.indexer.wq_b"},
      {"index_k", "self_attn.indexer.wk"},
      {"out", "self_attn.o_proj"},
      {"linear_qkvz", "linear_attn.in_proj_qkvz linear_attn.in_proj_qkv"},
      {"linear_gates", "linear_attn.in_proj_ba linear_attn.in_proj_b"},
      {"linear_out", "linear_attn.out_proj"},
      {"mamba_in", "mixer.in_proj mamba.in_proj"},
      {"mamba_out", "mixer.out_proj mamba.out_proj"},
      {"gate_up", "mlp.gate_proj mlp.gate_up_proj feed_forward.gate_proj"},
      {"up", "mlp.up_proj"},
      {"down", "mlp.down_proj feed_forward.down_proj"},
      {"expert_gate_up", "mlp.experts.0.gate_proj block_sparse_moe.experts.0.w1"},
      {"expert_up", "mlp.experts.0.up_proj"},
      {"expert_down", "mlp.experts.0.down_proj block_sparse_moe.experts.0.w2"},
      {"shared_gate_up", "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj"},
      {"shared_up", "mlp.shared_experts.up_proj"},
      {"shared_down", "mlp.shared_expert.down_proj mlp.shared_experts.down_proj"}};
  const auto found = kModules.find(call);
  return found == kModules.end() ? std::string_view(call) : found->second;
}

/// A model that also sees images keeps its layers further down.
std::vector<std::string> paths_of(const std::string& call, std::size_t layer) {
  if (call == "lm_head") return {"lm_head", "language_model.lm_head"};
  std::vector<std::string> paths;
  for (const char* root : {"model", "model.language_model", "language_model.model"}) {
    for (const std::string_view module : split(usual_modules(call), ' '))
      paths.push_back(fmt::format("{}.layers.{}.{}", root, layer, module));
  }
  return paths;
}

}  // namespace

ModuleList::ModuleList(const Json& entries, std::vector<std::string>& unread) {
  for (const Json& entry : entries) {
    const std::string text = entry.is_string() ? entry.get<std::string>() : entry.dump();
    const bool is_pattern = text.starts_with("re:");
    if (!is_pattern && text.find('*') == std::string::npos) {
      parts_.insert(text);
      continue;
    }
    const std::string glob = replace_all(replace_all(text, ".", "\\."), "*", ".*");
    try {
      if (text.size() > kLongestPattern) throw std::regex_error(std::regex_constants::error_space);
      patterns_.emplace_back(is_pattern ? text.substr(3) : "(.*\\.)?" + glob + "(\\.|$)",
                             kPatternSyntax);
    } catch (const std::regex_error&) {
      unread.push_back(text);
    }
  }
}

bool ModuleList::has(const std::string& path) const {
  const std::vector<std::string_view> steps = split(path, '.');
  for (auto first = steps.begin(); first != steps.end(); ++first) {
    for (auto last = first; last != steps.end(); ++last) {
      if (parts_.contains(std::string_view(first->begin(), last->end()))) return true;
    }
  }
  return std::ranges::any_of(patterns_, [&](const std::regex& pattern) {
    return std::regex_search(path, pattern, std::regex_constants::match_continuous);
  });
}

CheckpointFormats::CheckpointFormats(const Fields& fields, std::vector<std::string>& unread) {
  const auto found = fields.all().find("quantization_config");
  if (found == fields.all().end()) return;
  const Json& config = found->second;
  for (const char* name : {"ignore", "ignored_layers", "modules_to_not_convert"})
    groups_.push_back({ModuleList(member(config, name), unread), ""});

  const Json& method = member(config, "quant_method");
  if (method == "compressed-tensors") {
    may_quantize_head_ = true;
    for (const Json& group : member(config, "config_groups")) {
      const Json& targets = member(group, "targets");
      groups_.push_back({ModuleList(targets, unread), compressed_format(group)});
      if (std::count(targets.begin(), targets.end(), "Linear") > 0) usual_ = groups_.back().format;
    }
  } else if (method == "fp8") {
    usual_ = native_format(config);
    const auto stated = fields.all().find("expert_dtype");
    const Json& experts =
        stated == fields.all().end() ? member(config, "store_dtype") : stated->second;
    if (!experts.is_null() && experts != "fp8") experts_ = name_of(experts);
  } else {
    usual_ = method.is_null() ? "an unnamed format" : name_of(method);
  }
}

std::string CheckpointFormats::of(const Operation& call, std::size_t layer,
                                  const std::string& path) const {
  // Engines keep these in 16 bits, whether or not the config says so.
  constexpr std::array kNever{"attention", "router", "shared_gate", "index_weights"};
  if (groups_.empty() || std::ranges::count(kNever, call.name) > 0) return "";
  if (call.name == "lm_head" && !may_quantize_head_) return "";
  std::vector<std::string> paths = paths_of(call.name, layer);
  if (!path.empty()) paths.push_back(path);
  for (const Group& group : groups_) {
    if (std::ranges::any_of(paths, [&](const auto& each) { return group.targets.has(each); }))
      return group.format;
  }
  return call.experts > 0 && !experts_.empty() ? experts_ : usual_;
}

}  // namespace wavetune::detail
