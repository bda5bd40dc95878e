#include "hf_config/built_model.hpp"

#include <fmt/ranges.h>

#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "hf_config/builder.hpp"

namespace wavetune::detail {

EmbeddedFiles hf_programs();

namespace {

using Json = nlohmann::json;

/// One GPU's share of the side "n" or "k".
std::int64_t side_of(const ModelBuilder& model, const Json& call, const char* side) {
  const std::string what = fmt::format("{} of {}", side, call.at("name").get<std::string>());
  std::int64_t total = 0;
  for (const Json& part : call.at(side)) {
    std::int64_t units = part.at(0);
    if (part.at(2) == "split_or_copy") {
      units = model.shard_or_copy(units, ("the heads in " + what).c_str());
    } else if (part.at(2) == "split") {
      units =
          call.contains("experts") ? model.shard_expert(units) : model.shard(units, what.c_str());
    }
    total += units * part.at(1).get<std::int64_t>();
  }
  return total;
}

void add_call(ModelBuilder& model, const Json& call) {
  if (call.contains("heads")) {
    model.add({.family = Family::Kind::attention,
               .name = call.at("name"),
               .heads = model.shard(call.at("heads"), "the attention heads"),
               .kv_heads = model.shard_or_copy(call.at("kv_heads"), "the KV heads"),
               .head_dim = call.at("head_dim"),
               .v_head_dim = call.at("v_head_dim"),
               .window = call.at("window")});
    return;
  }
  model.layer = call.at("layer");
  model.path = call.at("path");
  const std::int64_t n = side_of(model, call, "n");
  const std::int64_t k = side_of(model, call, "k");
  if (call.contains("experts")) {
    model.add_grouped_gemm(call.at("name"), n, k, call.at("experts"), call.at("top_k"));
  } else {
    model.add_gemm(call.at("name"), n, k);
  }
}

}  // namespace

std::string_view meta_model_program() { return embedded_text(hf_programs(), "meta_model.py"); }

ModelShapes built_model_shapes(const Json& built, Fields fields, Parallelism parallelism) {
  ModelBuilder model(std::move(fields), parallelism);
  for (const Json& call : built.at("calls")) add_call(model, call);
  const Json& head = built.at("lm_head");
  model.path.clear();
  model.add_gemm("lm_head", ceil_div(head.at(0).get<std::int64_t>(), parallelism.tensor),
                 head.at(1));
  for (const Json& name : built.at("unlisted")) model.result.ignored.push_back(name);
  if (parallelism.tensor > 1) {
    for (const std::string& name : built.at("unsplit").get<std::vector<std::string>>()) {
      model.result.ignored.push_back(fmt::format("how GPUs share {}", name));
    }
  }
  return model.finish();
}

}  // namespace wavetune::detail
