// An op in one file: y = factor * x. docs/extending.md walks through it.

#include "base/numbers.hpp"
#include "ops/operands.hpp"
#include "ops/parameters.hpp"
#include "ops/runner.hpp"

namespace wavetune::detail {
namespace {

constexpr const char* kSource = R"(
extern "C" __global__ void scale(const float* x, float* y, long long count, float factor) {
  const long long first = 1LL * blockIdx.x * BLOCK_THREADS * STEPS + threadIdx.x;
  for (int step = 0; step < STEPS; ++step) {
    const long long i = first + step * BLOCK_THREADS;
    if (i < count) y[i] = factor * x[i];
  }
}
)";

struct Arguments {
  const void* x = nullptr;
  void* y = nullptr;
  std::int64_t count = 0;
  float factor = 1;
};

struct ScaleVariant {
  static constexpr const char* kTitle = "the scaling op";
  int block_threads = 256;
  int steps = 1;

  [[nodiscard]] Config config() const {
    return {{"block_threads", block_threads}, {"steps", steps}};
  }
  [[nodiscard]] Program program(const Device& /*device*/, DataType /*type*/) const {
    return {.source = kSource,
            .entry = "scale",
            .defines = defines_for(config()),
            .threads = block_threads};
  }
};

ScaleVariant read(const Config& config) {
  constexpr std::array<Parameter<ScaleVariant>, 2> kParameters{
      {{"block_threads", &ScaleVariant::block_threads, 32, 1024, 32},
       {"steps", &ScaleVariant::steps, 1, 64, 1}}};
  return read_parameters<ScaleVariant>(kParameters, config, {});
}

void launch(const CompiledKernel& kernel, const ScaleVariant& variant, const Arguments& x,
            Stream stream) {
  const std::int64_t blocks = ceil_div(x.count, variant.block_threads * variant.steps);
  kernel.launch({static_cast<unsigned>(blocks)}, stream, x.x, x.y, x.count, x.factor);
}

void run(Runner& runner, const Arguments& x, Stream stream) {
  validate_count("count", x.count, 1);
  const auto [kernel, variant] = runner.pick({DataType::fp32, {}, {x.count}});
  launch(kernel, variant.as<ScaleVariant>(), x, stream);
}

std::vector<Config> space(const Target& /*target*/) {
  std::vector<ScaleVariant> variants;
  for (const int threads : {128, 512}) {
    for (const int steps : {1, 8}) variants.push_back({threads, steps});
  }
  return configs_of(variants);
}

CudaKernel harness(const Target& target) {
  return {.buffers = [=](const Shape& shape) -> std::vector<Buffer> {
            validate_count("count", shape[0], 1);
            return {{Buffer::Role::input, target.type, shape[0]},
                    {Buffer::Role::output, target.type, shape[0]}};
          },
          .launch =
              [](const Launch& call) {
                launch(call.kernel, read(call.config),
                       {call.buffers[0], call.buffers[1], call.shape[0], 3}, call.stream);
              },
          .reference =
              [](const Shape&, HostBuffers& data) {
                std::ranges::transform(data[0], data[1].begin(), [](double x) { return 3 * x; });
              },
          .check_shapes = {{1}, {70001}}};
}

const Family::Kind kFamily = register_family({.name = "scale",
                                              .dimensions = {{{"count", 1, 1 << 22}}},
                                              .blocks = "cdiv(count, block_threads * steps)",
                                              .loops = "steps",
                                              .bytes = "8 * count"});

[[maybe_unused]] const Op& registered = register_op(
    {.name = "scale",
     .title = ScaleVariant::kTitle,
     .types = {DataType::fp32},
     .family = [](const Config&) { return built_in_family(kFamily); },
     .variant = [](const Config& config, const Config&) -> Variant { return read(config); },
     .space = space,
     .default_rule =
         [](const Target&) {
           return DefaultRule{{ScaleVariant().config()}, [](PointView) { return 0; }};
         },
     .harness = harness,
     .calls = {make_call<Arguments>(
         "scale", run,
         {WAVETUNE_FIELD(x), WAVETUNE_FIELD(y), WAVETUNE_FIELD(count), WAVETUNE_FIELD(factor)})}});

}  // namespace
}  // namespace wavetune::detail
