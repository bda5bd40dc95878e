#include <fmt/core.h>

#include "family/shapes.hpp"
#include "hf_config/model_shapes.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsSupersetOf;

constexpr const char* kDense = R"("hidden_size": 1024, "num_hidden_layers": 6, "vocab_size": 1001,
    "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 96,
    "intermediate_size": 3000, "hidden_act": "silu")";
constexpr const char* kExperts = R"("num_experts": 32, "num_experts_per_tok": 4,
    "moe_intermediate_size": 200)";

std::string config(const std::string& more = "") {
  return fmt::format("{{{}{}{}}}", kDense, more.empty() ? "" : ", ", more);
}

ModelShapes model(const std::string& json, Parallelism split = {},
                  const Fields::Settings& set = {}) {
  return model_shapes(Fields(json, set), split);
}

/// Such as "6 qkv 1920x1024" and "6 attention 16/2x96".
std::vector<std::string> lines(const ModelShapes& shapes) {
  std::vector<std::string> all;
  for (const Operation& call : shapes.operations) {
    all.push_back(call.heads > 0
                      ? fmt::format("{} {} {}/{}x{}{}", call.count, call.name, call.heads,
                                    call.kv_heads, call.head_dim,
                                    call.window > 0 ? fmt::format(" in {}", call.window) : "")
                      : fmt::format("{} {} {}{}x{}", call.count, call.name,
                                    call.experts > 0 ? fmt::format("{}x", call.experts) : "",
                                    call.n, call.k));
  }
  return all;
}

TEST(ModelShapes, FusesQkvAndGateUp) {
  const ModelShapes shapes = model(config());
  EXPECT_THAT(lines(shapes),
              ElementsAre("6 qkv 1920x1024", "6 attention 16/2x96", "6 out 1024x1536",
                          "6 gate_up 6000x1024", "6 down 1024x3000", "1 lm_head 1001x1024"));
  EXPECT_THAT(shapes.assumptions, ElementsAre(HasSubstr("gated_mlp=1")));
  EXPECT_THAT(shapes.ignored, IsEmpty());
}

TEST(ModelShapes, TensorParallelismCopiesKvHeadsWhenTheyRunOut) {
  EXPECT_THAT(lines(model(config(), {4, 1})),
              ElementsAre("6 qkv 576x1024", "6 attention 4/1x96", "6 out 1024x384",
                          "6 gate_up 1500x1024", "6 down 1024x750", "1 lm_head 251x1024"));
}

TEST(ModelShapes, ExpertsAreDealtOutOrCutAcross) {
  const std::string json =
      config(fmt::format(R"({}, "first_k_dense_replace": 1, "n_shared_experts": 2)", kExperts));
  EXPECT_THAT(
      lines(model(json, {4, 1})),
      IsSupersetOf({"1 gate_up 1500x1024", "5 router 32x1024", "5 expert_gate_up 32x100x1024",
                    "5 expert_down 32x1024x50", "5 shared_gate_up 200x1024"}));
  EXPECT_THAT(lines(model(json, {4, 2})), Contains("5 expert_down 16x1024x100"));
  EXPECT_THAT(lines(model(json, {1, 8})), Contains("5 expert_down 4x1024x200"));
}

TEST(ModelShapes, LatentAttentionKeepsItsDownProjectionWhole) {
  EXPECT_THAT(lines(model(config(R"("kv_lora_rank": 128, "q_lora_rank": 256, "v_head_dim": 48,
                                    "qk_nope_head_dim": 64, "qk_rope_head_dim": 32)"),
                          {2, 1})),
              IsSupersetOf({"6 qkv_down 416x1024", "6 q_up 768x256", "6 kv_up 896x128",
                            "6 attention 8/8x96", "6 out 1024x384"}));
}

TEST(ModelShapes, ReadsNestedConfigsOldSpellingsAndPythonsInfinity) {
  const ModelShapes shapes = model(
      "\xef\xbb\xbf"
      R"({"hidden_size": 7, "vision_config": {"n_head": 1}, "text_config": {"hidden_size": null,
          "n_embd": 512, "n_head": 8, "n_layer": 2, "multi_query": true, "vocab_size": 100,
          "activation_function": "gelu_new", "limit": [0.0, Infinity], "sliding_window": 64}})");
  EXPECT_THAT(lines(shapes), IsSupersetOf({"2 qkv 640x512", "2 attention 8/1x64 in 64",
                                           "2 up 2048x512", "2 down 512x2048"}));
  EXPECT_THAT(shapes.assumptions, ElementsAre(HasSubstr("head_dim=64"), HasSubstr("gated_mlp=0"),
                                              HasSubstr("intermediate_size=2048")));
}

TEST(ModelShapes, AnArchitecturesDefaultIsToldAndCanBeReplaced) {
  const std::string json = config(R"("head_dim": null, "model_type": "gemma2")");
  EXPECT_THAT(model(json).assumptions, Contains("head_dim=256, the default of gemma2"));
  const ModelShapes set = model(json, {}, {{"head_dim", "32"}, {"gated_mlp", "false"}});
  EXPECT_THAT(lines(set), IsSupersetOf({"6 attention 16/2x32", "6 up 3000x1024"}));
  EXPECT_THAT(set.assumptions, Not(Contains(HasSubstr("head_dim"))));
}

TEST(ModelShapes, NamesFieldsThatItDoesNotUnderstand) {
  EXPECT_THAT(model(config(R"("adapter_rank": 8, "unused_rank": 0, "mlp_bias": true)")).ignored,
              ElementsAre("adapter_rank"));
}

TEST(ModelShapes, SaysWhatIsMissingOrDoesNotDivide) {
  const auto refuses = [](const std::string& json, Parallelism split, const std::string& words) {
    EXPECT_THAT([&] { model(json, split); }, rejects(words));
  };
  refuses(config(R"("num_attention_heads": null)"), {}, "--set num_attention_heads=N");
  refuses(config(R"("num_experts": 8)"), {}, "--set num_experts_per_tok=N");
  refuses(config(R"("hidden_size": "large")"), {}, "hidden_size must be one whole number");
  refuses(config(R"("hidden_size": -4)"), {}, "hidden_size must be one whole number");
  refuses(config(R"("layer_types": ["full_attention"])"), {}, "lists the types of 1");
  refuses(config(R"("num_hidden_layers": 1, "layer_types": ["fourier"])"), {}, "\"fourier\"");
  refuses(config(), {3, 1}, "--tp 3 does not divide the attention heads (16)");
  refuses(config(), {2, 2}, "no experts");
  refuses(config(kExperts), {16, 1}, "try --ep");
  refuses(config(kExperts), {2, 3}, "must divide the other");
  refuses(config(R"("intermediate_size": null, "blocks": [{"width": 64}])"), {},
          "\"blocks\" is not");
  refuses("[1]", {}, "not a JSON object");
}

TEST(ModelShapes, EachFamilysWorkloadIsValid) {
  const ModelShapes shapes = model(config(fmt::format(R"({}, "sliding_window": 9)", kExperts)));
  for (const Family::Kind kind : kBuiltInFamilies) {
    const Workload workload = workload_of(shapes, built_in_family(kind));
    EXPECT_GE(workload.size(), 10);
    for (const WeightedShape& entry : workload) {
      EXPECT_NO_THROW(validate_shape(built_in_family(kind), entry.shape));
    }
  }
}

/// Such as "6 qkv fp8", for the calls that are quantised.
std::vector<std::string> quantized(const ModelShapes& shapes) {
  std::vector<std::string> all;
  for (const Operation& call : shapes.operations) {
    if (!call.quantization.empty())
      all.push_back(fmt::format("{} {} {}", call.count, call.name, call.quantization));
  }
  return all;
}

ModelShapes quantized_model(const std::string& scheme, const std::string& more = kExperts) {
  return model(config(fmt::format(R"({}, "quantization_config": {})", more, scheme)));
}

TEST(ModelShapes, AnFp8CheckpointKeepsItsRouterItsHeadAndWhatItLists) {
  ModelShapes shapes = quantized_model(R"({"quant_method": "fp8", "weight_block_size": [128, 128],
      "modules_to_not_convert": ["model.layers.0", "mlp.gate", "model.layers.*.self_attn.o_proj"]})");
  EXPECT_THAT(quantized(shapes),
              ElementsAre("5 qkv fp8", "5 expert_gate_up fp8", "5 expert_down fp8"));
  EXPECT_TRUE(has_fp8(shapes, Family::gemm()));
  ModelShapes others = shapes;
  keep_format(shapes, Family::gemm(), true);
  EXPECT_THAT(lines(shapes), ElementsAre("5 qkv 1920x1024"));
  keep_format(others, Family::gemm(), false);
  EXPECT_THAT(lines(others), ElementsAre("1 qkv 1920x1024", "6 out 1024x1536", "6 router 32x1024",
                                         "1 lm_head 1001x1024"));
  keep_format(others, Family::gemm(), true);
  EXPECT_EQ(others.operations.size(), 4);
}

TEST(ModelShapes, EachGroupOfCompressedTensorsHasItsOwnFormat) {
  const ModelShapes shapes = quantized_model(R"json({"quant_method": "compressed-tensors",
      "ignore": ["re:.*lm_head", "re:model.layers.[0-3].self_attn.*", "re:(.*)*x$", "re:("],
      "config_groups": {
        "a": {"targets": ["Linear"], "input_activations": {"type": "float", "num_bits": 8},
              "weights": {"type": "float", "num_bits": 8, "strategy": "channel"}},
        "b": {"targets": ["re:.*experts.*down_proj$"], "weights": {"type": "int", "num_bits": 4}}
      }})json");
  EXPECT_THAT(quantized(shapes),
              ElementsAre("6 expert_gate_up fp8", "6 expert_down int4 with 16-bit activations",
                          "2 qkv fp8", "2 out fp8"));
  EXPECT_THAT(shapes.ignored, ElementsAre("re:("));
}

TEST(ModelShapes, AFormatThatTheKernelsLackIsNamed) {
  for (const auto& [scheme, format] : std::map<std::string, std::string>{
           {R"({"quant_method": "mxfp4"})", "mxfp4"},
           {R"({"quant_method": "fp8", "fmt": "e5m2"})", "fp8 e5m2"},
           {R"({"quant_method": "fp8", "weight_block_size": [1, 32]})", "fp8 in blocks of [1 32]"},
           {R"({"quant_method": "fp8", "store_dtype": "mxfp4"})", "mxfp4"},
           {"7", "an unnamed format"}}) {
    EXPECT_THAT(quantized(quantized_model(scheme)), Contains("6 expert_down " + format));
  }
}

TEST(ModelShapes, TheCommandsListThemAndTuneForThem) {
  write_file("config.json", config());
  const Finished listed = cli("shapes . --tp 2");
  EXPECT_THAT(listed.out, testing::StartsWith("family,layer,count,n,k,"));
  EXPECT_THAT(listed.out, HasSubstr("\ngemm,qkv,6,960,1024,"));
  EXPECT_THAT(listed.err, HasSubstr("assumed gated_mlp=1"));

  const Finished tuned =
      cli("tune --hf-config config.json --tp 2 --device sim:h100 --budget 15s -o t.json "
          "--recording r.csv");
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  const std::vector<Shape> measured = parse(read_file("r.csv")).shapes();
  EXPECT_THAT(measured, IsSupersetOf({Shape{1, 960, 1024}, Shape{8192, 1024, 1500}}));

  EXPECT_THAT(cli("tune grouped_gemm --hf-config config.json --device sim:h100").err,
              HasSubstr("has no grouped_gemm to tune"));
  EXPECT_EQ(cli("tune gemm --tp 2 --device sim:h100").status, 2);
  EXPECT_EQ(cli("shapes missing.json").status, 2);

  write_file("config.json", config(R"("quantization_config": {"quant_method": "fp8"})"));
  EXPECT_THAT(cli("shapes .").out, HasSubstr("\ngemm,qkv,6,1920,1024,,,,,,,,,fp8\n"));
  EXPECT_THAT(cli("tune --hf-config . --device none").err, HasSubstr("the model's FP8 layers"));
}

}  // namespace
}  // namespace wavetune::test
