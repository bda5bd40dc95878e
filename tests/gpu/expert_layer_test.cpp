#include "gpu/arrays.hpp"
#include "gpu/grouped_paths.hpp"
#include "ops/grouped_gemm/launch.hpp"
#include "ops/grouped_gemm/moe.hpp"
#include "ops/reference.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using enum Gate::Activation;

constexpr Gate kGptOss{.alpha = 1.702F, .limit = 7, .up_shift = 1};

double gated(const Gate& gate, double g, double u) {
  g = std::min<double>(g, gate.limit);
  u = std::clamp<double>(u, -gate.limit, gate.limit) + gate.up_shift;
  if (gate.activation == silu) return u * g / (1 + std::exp(-gate.alpha * g));
  if (gate.activation == gelu) return u * g * std::erfc(-g / std::numbers::sqrt2) / 2;
  return u * g * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) / 2;
}

/// A layer with random operands, in which some ids name no expert.
class Layer {
 public:
  explicit Layer(const MoeArguments& sizes, bool biases = false) : arguments_(sizes) {
    MoeArguments& x = arguments_;
    x.ldx = std::max(x.ldx, x.hidden);
    x.ldo = std::max(x.ldo, x.hidden);
    Random random(x.tokens);
    for (std::int64_t pair = 0; pair < x.tokens * x.top_k; ++pair) {
      ids_.push_back(std::llround(random.log_uniform(1, static_cast<double>(x.experts + 3))) - 2);
    }
    x.x = keep(random_array(x.tokens * x.ldx, x.type));
    x.w_gate_up = keep(random_array(x.experts * 2 * x.width * x.hidden, x.type));
    x.w_down = keep(random_array(x.experts * x.width * x.hidden, x.type));
    x.topk_weights = keep(random_array(std::ssize(ids_), x.weights_type));
    x.topk_ids =
        keep(x.id_bytes == 8 ? uploaded(ids_)
                             : uploaded(std::vector<std::int32_t>(ids_.begin(), ids_.end())));
    if (biases) {
      x.b_gate_up = keep(random_array(x.experts * 2 * x.width, x.type));
      x.b_down = keep(random_array(x.experts * x.hidden, x.type));
    }
    x.workspace_bytes = moe_workspace_bytes(x);
    x.workspace = keep(DeviceMemory(x.workspace_bytes));
    x.out = keep(DeviceMemory(2 * x.tokens * x.ldo));
  }

  const MoeArguments& poisoned() {
    poison(arguments_.workspace, arguments_.workspace_bytes);
    poison_now(arrays_.back());
    return arguments_;
  }

  [[nodiscard]] std::vector<std::uint16_t> bits() const { return bits_of(arrays_.back()); }

  void expect_in_order() const {
    std::vector<const DeviceMemory*> inputs;
    for (std::size_t i = 0; i + 2 < arrays_.size(); ++i) inputs.push_back(&arrays_[i]);
    test::expect_in_order([&](Stream stream) { moe(arguments_, stream); }, inputs, arrays_.back());
  }

  [[nodiscard]] std::int64_t wrong_elements() const {
    const MoeArguments& x = arguments_;
    const std::vector<double> got = download(x.out, x.type, x.tokens * x.ldo);
    const std::vector<Expected> expected = reference();
    std::int64_t wrong = 0;
    for (std::int64_t token = 0; token < x.tokens; ++token) {
      for (std::int64_t i = 0; i < x.hidden; ++i) {
        const auto [value, bound] = expected[token * x.hidden + i];
        const double error = std::abs(got[token * x.ldo + i] - value);
        wrong += error <= bound + rounding() * std::abs(value) ? 0 : 1;
      }
      for (std::int64_t i = x.hidden; i < x.ldo; ++i)
        wrong += std::isnan(got[token * x.ldo + i]) ? 0 : 1;
    }
    return wrong;
  }

 private:
  /// The bound goes by the terms, and not by their sum, in which experts may cancel.
  struct Expected {
    double value;
    double bound;
  };

  [[nodiscard]] double rounding() const {
    return arguments_.type == DataType::bf16 ? 0x1p-8 : 0x1p-11;
  }

  /// How far a gate's result can move: g, u, the activation and the result are each rounded. The
  /// slack is for the sums in fp32, and for the approximate GELU.
  [[nodiscard]] double gate_error(double g, double u) const {
    constexpr double kSlack = 1e-4;
    const double exact = gated(arguments_.gate, g, u);
    double most = 0;
    for (const double dg : {-1, 1}) {
      for (const double du : {-1, 1}) {
        const double moved = gated(arguments_.gate, g + dg * (rounding() * std::abs(g) + kSlack),
                                   u + du * (rounding() * std::abs(u) + kSlack));
        most = std::max(most, std::abs(moved - exact));
      }
    }
    return most + 2 * rounding() * std::abs(exact) + kSlack * std::abs(u);
  }

  void* keep(DeviceMemory memory) { return arrays_.emplace_back(std::move(memory)).data(); }

  [[nodiscard]] std::vector<Expected> reference() const {
    const MoeArguments& x = arguments_;
    const std::int64_t matrix = x.width * x.hidden;
    const auto inputs = download(x.x, x.type, x.tokens * x.ldx);
    const auto gate_up = download(x.w_gate_up, x.type, x.experts * 2 * matrix);
    const auto down = download(x.w_down, x.type, x.experts * matrix);
    const auto weights = download(x.topk_weights, x.weights_type, std::ssize(ids_));
    const auto bias = [&](const void* values, std::int64_t count) {
      return values != nullptr ? download(values, x.type, count) : std::vector<double>(count);
    };
    const auto b_gate_up = bias(x.b_gate_up, x.experts * 2 * x.width);
    const auto b_down = bias(x.b_down, x.experts * x.hidden);
    std::vector<Expected> out(x.tokens * x.hidden);
    std::vector<double> errors(x.width);
    std::vector<double> middle(2 * x.width);
    std::vector<double> result(x.hidden);
    for (std::int64_t pair = 0; pair < std::ssize(ids_); ++pair) {
      const std::int64_t expert = ids_[pair];
      const std::int64_t token = pair / x.top_k;
      if (expert < 0 || expert >= x.experts) continue;
      multiply_on_host(&inputs[token * x.ldx], &gate_up[expert * 2 * matrix], middle.data(), 1,
                       2 * x.width, x.hidden);
      for (std::int64_t i = 0; i < 2 * x.width; ++i)
        middle[i] += b_gate_up[expert * 2 * x.width + i];
      for (std::int64_t i = 0; i < x.width; ++i) {
        const double g = middle[x.interleaved ? 2 * i : i];
        const double u = middle[x.interleaved ? 2 * i + 1 : x.width + i];
        middle[i] = gated(x.gate, g, u);
        errors[i] = gate_error(g, u);
      }
      multiply_on_host(middle.data(), &down[expert * matrix], result.data(), 1, x.hidden, x.width);
      for (std::int64_t i = 0; i < x.hidden; ++i) {
        double squares = 0;
        for (std::int64_t j = 0; j < x.width; ++j) {
          squares += std::pow(errors[j] * down[expert * matrix + i * x.width + j], 2);
        }
        // The gates' errors are independent, and twice this root is about ten deviations.
        const double sum = result[i] + b_down[expert * x.hidden + i];
        out[token * x.hidden + i].value += weights[pair] * sum;
        out[token * x.hidden + i].bound +=
            std::abs(weights[pair]) * (2 * std::sqrt(squares) + rounding() * std::abs(sum));
      }
    }
    return out;
  }

  MoeArguments arguments_;
  std::vector<std::int64_t> ids_;
  std::vector<DeviceMemory> arrays_;
};

using ExpertLayer = OnHopper;

/// On each of the grouped GEMM's paths, which must all give the same bits.
void expect_right(Layer layer) {
  const MoeArguments& x = layer.poisoned();
  SCOPED_TRACE(fmt::format("{} tokens, {} experts", x.tokens, x.experts));
  Runner runner(grouped_gemm_op, Untuned());
  run_moe(runner, {x}, nullptr);
  EXPECT_EQ(layer.wrong_elements(), 0);
  const std::vector<std::uint16_t> first = layer.bits();
  for (GroupedVariant variant : grouped_paths()) {
    std::deque<CompiledKernel> kernels;
    launch_moe(runner, layer.poisoned(), nullptr, [&](const auto& product) -> ProductKernel {
      variant.gated = product.swiglu;
      kernels.push_back(overlapping(variant.program(runner.device(), x.type)));
      return {kernels.back(), variant};
    });
    EXPECT_TRUE(layer.bits() == first) << to_string(variant.config());
  }
}

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(ExpertLayer, EachPathOnSmallShapes) {
  expect_right(Layer({.tokens = 1, .top_k = 8, .experts = 8, .hidden = 2312, .width = 72}));
  expect_right(Layer({.tokens = 340,
                      .top_k = 6,
                      .experts = 512,
                      .hidden = 72,
                      .width = 24,
                      .gate = kGptOss,
                      .interleaved = true},
                     true));
  expect_right(Layer({.tokens = 90, .top_k = 2, .experts = 3, .hidden = 1032, .width = 8}));
}

TEST_F(ExpertLayer, AroundTheMostPairsAndExpertsThatAProductSortsItself) {
  for (const std::int64_t experts : {1, 130, 896, 897, 1024}) {
    for (const std::int64_t tokens : {1, 127, 128, 129}) {
      expect_right(
          Layer({.tokens = tokens, .top_k = 1, .experts = experts, .hidden = 72, .width = 8}));
    }
  }
  expect_right(Layer({.tokens = 9001, .top_k = 11, .experts = 9, .hidden = 16, .width = 8}));
}

TEST_F(ExpertLayer, EachGateWithBiasesStridesAndWideIds) {
  for (const Gate& gate : {Gate(), kGptOss, Gate{.limit = 2}, Gate{gelu}, Gate{gelu_tanh}}) {
    for (const bool interleaved : {false, true}) {
      expect_right(Layer({.tokens = interleaved ? 37 : 333,
                          .top_k = 2,
                          .experts = 19,
                          .hidden = interleaved ? 8 : 64,
                          .width = 168,
                          .type = DataType::fp16,
                          .weights_type = DataType::fp16,
                          .id_bytes = 8,
                          .ldx = 72,
                          .ldo = 80,
                          .gate = gate,
                          .interleaved = interleaved},
                         true));
    }
  }
}

TEST_F(ExpertLayer, WeightsAResultBeforeItRoundsIt) {
  for (const std::int64_t tokens : {1, 5, 129}) {
    Layer layer({.tokens = tokens,
                 .top_k = 1,
                 .experts = 1,
                 .hidden = 8,
                 .width = 8,
                 .type = DataType::fp16});
    const MoeArguments& x = layer.poisoned();
    const auto fill = [](const void* array, DataType type, std::int64_t count, double value) {
      upload(const_cast<void*>(array), type, std::vector(count, value));
    };
    // The gate gives 32 * 32, and the down product 2^17, which fp16 cannot hold.
    fill(x.x, x.type, tokens * 8, 1);
    fill(x.w_gate_up, x.type, 128, 4);
    fill(x.w_down, x.type, 64, 16);
    fill(x.topk_ids, DataType::int32, tokens, 0);
    fill(x.topk_weights, DataType::fp32, tokens, 0.25);
    GroupedGemm{Untuned()}(x);
    EXPECT_EQ(download(x.out, x.type, tokens * 8), std::vector(tokens * 8, 32768.0));
  }
}

TEST_F(ExpertLayer, WaitsForTheKernelBeforeIt) {
  for (const std::int64_t tokens : {3, 40, 300}) {
    Layer({.tokens = tokens, .top_k = 4, .experts = 48, .hidden = 256, .width = 96}, true)
        .expect_in_order();
  }
}

TEST_F(ExpertLayer, RunsInAGraphAndGivesTheSameBitsEveryTime) {
  Layer layer({.tokens = 900,
               .top_k = 4,
               .experts = 16,
               .hidden = 128,
               .width = 96,
               .ldx = 128,
               .ldo = 128});
  const GroupedGemm op{Untuned()};
  op.warm_up();
  const MoeArguments arguments = layer.poisoned();
  const auto replay = captured([&](Stream stream) { op(arguments, stream); });
  EXPECT_EQ(layer.wrong_elements(), 900 * 128);
  replay();
  EXPECT_EQ(layer.wrong_elements(), 0);
  const std::vector<std::uint16_t> first = layer.bits();
  for (int run = 0; run < 5; ++run) {
    layer.poisoned();
    replay();
    EXPECT_TRUE(layer.bits() == first);
  }
}

}  // namespace
}  // namespace wavetune::test
