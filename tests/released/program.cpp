// A user's program, written against the headers of commit 4c41ceb. It must keep building and
// printing program.txt, so add to it but never change it. It takes the folder of the fixtures.
//
// Structs are filled by position, as a member that moved would break such a program.

#include <wavetune/wavetune.h>

#include <cstdio>
#include <wavetune/attention.hpp>
#include <wavetune/gemm.hpp>
#include <wavetune/grouped_gemm.hpp>
#include <wavetune/tune.hpp>

namespace {

using namespace wavetune;

void show(const Selector& selector, const Pick& pick) {
  std::printf("%s: %.2f us, in range %d\n", to_string(selector.configs()[pick.config]).c_str(),
              pick.predicted_us, static_cast<int>(pick.in_range));
}

void select(const std::string& fixtures) {
  const Selector gemm = Selector::load(fixtures + "/format1.wave.json");
  gemm.save("copy.json");
  show(gemm, Selector::load("copy.json").select(GemmShape{300, 4096, 4096}));
  std::printf("%d %s %zu\n", static_cast<int>(gemm.family().kind == Family::Kind::gemm),
              gemm.family().dimensions[2].name.c_str(),
              gemm.held_out_score().value_or(Score{1, 1, 1, 0, 0, 0}).shapes);

  const Selector grouped = Selector::load(fixtures + "/format1.grouped_gemm.json");
  const std::array<std::int32_t, 4> rows{90, 0, 17, 400};
  show(grouped, grouped.select(GroupedGemmShape{rows, 1536, 2048}));
  show(grouped, grouped.select(GroupedGemmTotal{4000, 128, 1536, 2048}));
  show(grouped, grouped.select(Shape{90, 0, 17, 400, 1536, 2048}));

  const Selector attention = Selector::load(fixtures + "/format1.attention64.json");
  show(attention, attention.select(AttentionShape{2, 32, 8, 500, 2000, 64, true}));
  show(attention, attention.select(Shape{2, 32, 8, 1, 9000, 64, 1}));
  try {
    std::printf("%zu\n", Selector::from_json("{}").configs().size());
  } catch (const InputError&) {
    std::puts("no table");
  }
}

void select_from_c(const std::string& fixtures) {
  wavetune_selector* selector = nullptr;
  wavetune_load((fixtures + "/format1.wave.json").c_str(), &selector);
  wavetune_pick pick{0, 0, 0};
  std::int64_t block_m = 0;
  const std::array<std::int64_t, 3> shape{300, 4096, 4096};
  const std::array<std::int32_t, 2> rows{3, 4};
  const char* text = nullptr;
  wavetune_selector* other = nullptr;
  for (const wavetune_status status : {
           wavetune_select_grouped_gemm(selector, rows.data(), rows.size(), 64, 64, &pick),
           wavetune_select_grouped_gemm_total(selector, 7, 2, 64, 64, &pick),
           wavetune_select_attention(selector, 1, 8, 8, 5, 5, 64, 1, &pick),
           wavetune_from_json("{}", 2, &other),
           wavetune_select_gemm(selector, 1, 64, 64, &pick),
           wavetune_select(selector, shape.data(), shape.size(), &pick),
           wavetune_config_integer(selector, pick.config, "block_m", &block_m),
           wavetune_config_text(selector, pick.config, "block_m", &text),
       }) {
    std::printf("%d ", status);
  }
  std::printf("%d of %zu, %s=%d of %zu, %d\n", pick.config, wavetune_config_count(selector),
              wavetune_parameter_name(selector, 0), static_cast<int>(block_m),
              wavetune_parameter_count(selector), static_cast<int>(*wavetune_last_error() != 0));
  wavetune_free(selector);
}

void describe() {
  Config config{{"block_m", 128}, {"order", "wide"}};
  config.set("block_m", 64);
  std::printf("%s %d %d\n", defines_for(config).at("BLOCK_M").c_str(),
              static_cast<int>(config.at("block_m") + config.value_or("split_k", 1)),
              static_cast<int>(config.find("order") == &config.entries()[1].second));
  for (const Family& family : {Family::gemm(), Family::grouped_gemm(), Family::attention(),
                               Family::custom({{"rows", 2, 4096, 2}}, "cdiv(rows, tile)", "1")}) {
    std::printf("kind %d:", static_cast<int>(family.kind));
    for (const auto& [name, least, most, multiple] : family.dimensions) {
      std::printf(" %s", name.c_str());
    }
    std::puts("");
  }
}

// These two need a GPU, so they are only compiled and linked.

void tune_own_kernel() {
  const CudaKernel kernel{
      "mine",
      Family{Family::Kind::custom, {{"rows", 1, 4096, 1}}, "rows", "1", ""},
      {{{"tile", 1}}},
      [](const Config& config) { return Program{"", "k", {}, defines_for(config), 128, 0, 1}; },
      [](const Shape& shape) {
        return std::vector<Buffer>{{Buffer::Role::input, DataType::int32, shape[0], {}},
                                   {Buffer::Role::weights, DataType::fp16, 1},
                                   {Buffer::Role::sparse_weights, DataType::bf16, 1},
                                   {Buffer::Role::output, DataType::fp32, 1}};
      },
      [](const Launch& launch) {
        const auto& [code, config, shape, buffers, stream] = launch;
        code.launch(Grid{1, 1, 1}, stream, buffers[0], code.wave_blocks(), code.registers(),
                    code.shared_bytes());
      },
      [](const Shape&, HostBuffers&) {},
      {{5}},
      1e-4};
  const FitOptions fit{Model::bilinear, {}, 128, Workload{WeightedShape{{5}, 2}}, 32, {1, 2}};
  const auto progress = [](const Progress& now) {
    std::printf("%zu %f %f\n", now.stage.size(), now.done, now.seconds_left);
  };
  const TuneResult result =
      tune(kernel, {fit, 60, 3, true, 1 << 30, false, "r.csv", 0, progress, 10, 120, 0.5});
  for (const DroppedConfig& dropped : result.dropped) std::puts(dropped.reason.c_str());
  std::printf("%zu %f\n", result.warnings.size() + result.new_shapes + result.reused_shapes,
              result.elapsed_s);
  result.selector.save("mine.json");
  CompiledKernel(kernel.program({})).launch({}, nullptr);
}

void run_kernels(void* x, const std::int32_t* ids, Stream stream) {
  const DataType type = DataType::fp16;
  const GemmArguments product{x, x, x, 1, 8, 8, type, x, 8, 8, 8};
  for (const Gemm& op : {Gemm(), Gemm("table.json"), Gemm(Untuned())}) {
    op.warm_up(type);
    op(product, stream);
    std::puts(to_string(op.config(1, 8, 8)).c_str());
  }
  gemm(product, stream);

  const GroupedGemmArguments groups{x, x, x, ids, 2, 4, 8, 8, type, true, 8, 8, 8, 128, {ids, 2}};
  MoeArguments layer{x, x, x, ids, x, x, 1, 2, 4, 8, 8, type, DataType::fp32, 4, 8, 8, x, 0};
  layer.workspace_bytes = moe_workspace_bytes(layer);
  for (const GroupedGemm& op : {GroupedGemm(), GroupedGemm("table.json"), GroupedGemm(Untuned())}) {
    op.warm_up(type);
    op(groups, stream);
    op(layer, stream);
    std::puts(to_string(op.config(groups)).c_str());
  }
  grouped_gemm(groups, stream);
  moe(layer, stream);

  const AttentionStrides by{0, 64, 512};
  const Sequences all{ids, ids + 1, 5};
  const AttentionArguments heads{x,    x,    x,   x,  1,  8,  2,  5,   5,  64,
                                 true, type, 0.5, by, by, by, by, all, all};
  for (const Attention& op : {Attention(), Attention("table.json"), Attention(Untuned())}) {
    op.warm_up(64, type);
    op(heads, stream);
    std::puts(to_string(op.config(heads)).c_str());
  }
  attention(heads, stream);
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) {
    tune_own_kernel();
    run_kernels(nullptr, nullptr, nullptr);
    return 1;
  }
  select(words[1]);
  select_from_c(words[1]);
  describe();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
