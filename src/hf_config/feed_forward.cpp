// The layers that work on each token alone: dense, and experts.

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf_config/builder.hpp"

namespace wavetune::detail {
namespace {

/// No config says this outright. Gates came in with SiLU, and with GELU beside RMS norms.
bool is_gated(ModelBuilder& model) {
  Fields& fields = model.fields;
  const std::string activation = fields.text({"hidden_act", "hidden_activation", "mlp_hidden_act",
                                              "activation_function", "activation", "ffn_act_fn"});
  if (const auto stated = fields.number({"gated_mlp"})) return *stated != 0;
  const auto mentions = [&](const char* word) {
    return activation.find(word) != std::string::npos;
  };
  const bool rms = !fields.text({"rms_norm_eps"}).empty();
  const bool gated = mentions("silu") || mentions("swish") || mentions("glu") ||
                     (rms && (activation.empty() || mentions("gelu")));
  model.assume("gated_mlp", gated ? 1 : 0,
               activation.empty() ? "going by its norms"
                                  : fmt::format("going by its activation, {}", quote(activation)));
  return gated;
}

void add_mlp(ModelBuilder& model, const std::string& prefix, std::int64_t all_width) {
  const std::int64_t width = model.shard(all_width, "the MLP's width");
  const bool gated = is_gated(model);
  model.add_gemm(prefix + (gated ? "gate_up" : "up"), gated ? 2 * width : width, model.hidden);
  model.add_gemm(prefix + "down", model.hidden, width);
}

void add_shared_experts(ModelBuilder& model, std::int64_t expert_width) {
  Fields& fields = model.fields;
  const auto count = fields.number(
      {"n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert"});
  const auto stated = fields.number({"shared_expert_intermediate_size", "shared_intermediate_size",
                                     "moe_shared_expert_intermediate_size"});
  const std::int64_t width = stated.value_or(count.value_or(0) * expert_width);
  if (width == 0) return;
  add_mlp(model, "shared_", width);
  if (fields.number_or_zero({"shared_expert_gate"}) != 0) {
    model.add_gemm("shared_gate", 1, model.hidden);
  }
}

}  // namespace

std::int64_t expert_count(Fields& fields) {
  const std::int64_t count = fields.number_or_zero(
      {"num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts"});
  return fields.number({"enable_moe_block"}).value_or(1) != 0 && count > 1 ? count : 0;
}

void add_dense_mlp(ModelBuilder& model) {
  const Fields::Names names = {"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"};
  Fields& fields = model.fields;
  std::int64_t width = fields.number_or_zero({"intermediate_size_mlp", "dense_intermediate_size"});
  if (width == 0) width = fields.number_or_zero(names);
  if (width == 0) {
    width = is_gated(model)
                ? fields.require(names, "the MLP's width")
                : model.assume("intermediate_size", 4 * model.hidden, "four times the hidden size");
  }
  add_mlp(model, "", width);
}

void add_experts(ModelBuilder& model) {
  Fields& fields = model.fields;
  const std::int64_t experts = expert_count(fields);
  if (experts == 0) reject("it has expert layers, but no count; supply --set num_experts=N");
  const std::int64_t top_k =
      fields.require({"num_experts_per_tok", "num_experts_per_token", "experts_per_token",
                      "top_k_experts", "moe_topk", "moe_top_k", "moe_k"},
                     "the experts for each token");
  const std::int64_t all_width =
      fields.require({"moe_intermediate_size", "expert_ffn_hidden_size", "expert_intermediate_size",
                      "intermediate_size", "ffn_hidden_size"},
                     "an expert's width");
  const std::int64_t width = model.shard_expert(all_width);

  model.add_gemm("router", experts, model.hidden);
  const bool gated = is_gated(model);
  model.add_grouped_gemm(gated ? "expert_gate_up" : "expert_up", gated ? 2 * width : width,
                         model.hidden, experts, top_k);
  model.add_grouped_gemm("expert_down", model.hidden, width, experts, top_k);
  add_shared_experts(model, all_width);
}

}  // namespace wavetune::detail
