#include <numeric>

#include "gpu/fp8_matrix.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/grouped_gemm/moe.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using enum Scales::Per;

struct Scheme {
  Scales::Per activations;
  Scales::Per weights;
  bool transposed;
  DataType type;
};

constexpr std::array<Scheme, 4> kSchemes{{{block, block, true, DataType::bf16},
                                          {block, block, false, DataType::fp16},
                                          {row, row, false, DataType::bf16},
                                          {tensor, tensor, false, DataType::fp16}}};

constexpr std::array<GemmVariant, 8> kDensePaths{
    {{.block_m = 256, .block_n = 128, .block_k = 128, .cluster_n = 2},
     {.block_m = 192, .block_n = 80, .block_k = 128, .cluster_m = 2},
     {.block_m = 128, .block_n = 128, .block_k = 256, .num_stages = 3},
     {.block_m = 104, .block_n = 256, .block_k = 128, .num_stages = 3, .swap_ab = 1},
     {.block_m = 16, .block_n = 24, .block_k = 512},
     {.block_m = 8, .block_n = 64, .block_k = 256, .swap_ab = 1},
     {.block_m = 24, .block_n = 64, .block_k = 256, .swap_ab = 1, .split_k = 8},
     {.block_m = 128, .block_n = 48, .block_k = 128, .split_k = 3}}};

constexpr std::array<GroupedVariant, 4> kGroupedPaths{
    {{.block_m = 16, .block_n = 64, .block_k = 512, .row_step = 8},
     {.block_m = 48, .block_n = 192, .block_k = 128, .row_step = 16, .cluster_n = 2},
     {.block_m = 16, .block_n = 256, .block_k = 256, .num_stages = 3, .row_step = 16},
     {.block_m = 112, .block_n = 256, .block_k = 128, .row_step = 112, .cluster_n = 2}}};

/// 16-bit rows as `quantize` leaves them.
struct Quantized {
  Quantized(const void* x, std::int64_t rows, std::int64_t columns, DataType type,
            const Quantization& how)
      : q(rows * columns), factors(rows * blocks_in(columns) * 4), scales(how.scales) {
    if (scales.per != tensor) scales.data = reinterpret_cast<const float*>(factors.data());
    poison_now(q);
    poison_now(factors);
    quantize({x, q.data(), rows, columns, type, scales, how.powers_of_two});
  }

  DeviceMemory q, factors;
  Scales scales;
};

class Fp8 : public OnHopper {
 protected:
  /// With a static scale, some values are cut off.
  Quantization by(Scales::Per per) {
    if (scale_.bytes() == 0) scale_ = uploaded(std::vector{0.007F});
    return {{per == tensor ? reinterpret_cast<const float*>(scale_.data()) : nullptr, per}};
  }

  void expect_dense_right(std::int64_t m, std::int64_t n, std::int64_t k, const Scheme& scheme) {
    const Fp8Matrix a(1, m, k, scheme.activations, 1, scheme.transposed);
    const Fp8Matrix b(1, n, k, scheme.weights, 128, scheme.transposed);
    const DeviceMemory bias = random_array(n, scheme.type);
    const std::vector<double> biases = download(bias.data(), scheme.type, n);
    std::vector<Fp8Matrix::Sum> expected;
    for (std::int64_t i = 0; i < m * n; ++i) {
      expected.emplace_back(a.dot(i / n, b, 0, i % n)).value += biases[i % n];
    }
    const DeviceMemory c(2 * (m + 1) * n);
    GemmArguments x{a.data(), b.data(), c.data(), m, n, k, scheme.type, bias.data()};
    x.b_scales = b.scales;
    x.a_quantization = {a.scales, true};
    for (const GemmVariant& variant : kDensePaths) {
      poison_now(c);
      launch_gemm(overlapping(variant.program(device_, DataType::fp8)), variant, x, nullptr);
      EXPECT_EQ(count_outside(expected, c, scheme.type), 0)
          << to_string(variant.config()) << " on " << m << 'x' << n << 'x' << k;
    }
  }

  void expect_grouped_right(const std::vector<std::int32_t>& ends, std::int64_t n, std::int64_t k,
                            const Scheme& scheme, bool gated) {
    const std::int64_t rows = ends.back();
    const Fp8Matrix a(1, rows, k, scheme.activations, 1, scheme.transposed);
    const Fp8Matrix b(std::ssize(ends), gated ? 2 * n : n, k, scheme.weights, 128);
    std::vector<Fp8Matrix::Sum> expected;
    for (std::int64_t i = 0; i < rows * n; ++i) {
      const std::int64_t expert = std::ranges::upper_bound(ends, i / n) - ends.begin();
      Fp8Matrix::Sum& g = expected.emplace_back(a.dot(i / n, b, expert, i % n));
      if (!gated) continue;
      Fp8Matrix::Sum u = a.dot(i / n, b, expert, n + i % n);
      for (Fp8Matrix::Sum* sum : {&g, &u}) sum->bound += 0x1p-8 * std::abs(sum->value);
      const double silu = g.value / (1 + std::exp(-g.value));
      g = {silu * u.value,
           (1.1 * g.bound + 0x1p-8 * std::abs(silu)) * (std::abs(u.value) + u.bound) +
               std::abs(silu) * u.bound};
    }
    const DeviceMemory on_gpu = uploaded(ends);
    const DeviceMemory c(2 * (rows + 1) * n);
    GroupedGemmArguments x{
        a.data(),         b.data(), c.data(), reinterpret_cast<const int*>(on_gpu.data()),
        std::ssize(ends), rows,     n,        k,
        scheme.type,      gated};
    x.a_scales = a.scales;
    x.b_scales = b.scales;
    for (GroupedVariant variant : kGroupedPaths) {
      variant.gated = gated;
      poison_now(c);
      launch_grouped_gemm(overlapping(variant.program(device_, DataType::fp8)), variant, x,
                          nullptr);
      EXPECT_EQ(count_outside(expected, c, scheme.type), 0) << to_string(variant.config()) << gated;
    }
  }

  /// Against the same steps taken one by one, each of which other tests check.
  void expect_layer_right(MoeArguments x, const Scheme& scheme) {
    const std::int64_t pairs = x.tokens * x.top_k;
    const DataType type = x.type = scheme.type;
    const Fp8Matrix gate_up(x.experts, 2 * x.width, x.hidden, scheme.weights, 128);
    const Fp8Matrix down(x.experts, x.hidden, x.width, scheme.weights, 128);
    const DeviceMemory tokens = random_array(x.tokens * x.hidden, type);
    Random random(pairs);
    // The layer rounds after it weights, and the steps before. With these, that is the same.
    std::vector<float> factors(pairs);
    for (float& factor : factors) {
      factor = static_cast<float>(std::pow(-0.5, std::floor(std::log2(random.log_uniform(1, 64)))));
    }
    const DeviceMemory weights = uploaded(factors);
    std::vector<std::int32_t> ids(pairs);
    for (std::int32_t& id : ids) id = static_cast<int>(random.log_uniform(1, 1.0 * x.experts)) - 2;
    ids[0] = 0;
    const DeviceMemory ids_on_gpu = uploaded(ids);
    x.x_quantization = x.gated_quantization = by(scheme.activations);
    x.gated_quantization.powers_of_two = scheme.transposed;

    std::vector<std::int64_t> order;
    std::vector<std::int32_t> ends;
    std::vector<std::uint16_t> rows;
    const std::vector<std::uint16_t> token_bits = bits_of(tokens);
    for (int expert = 0; expert < x.experts; ++expert) {
      for (std::int64_t pair = 0; pair < pairs; ++pair) {
        if (ids[pair] != expert) continue;
        order.push_back(pair);
        std::copy_n(&token_bits[pair / x.top_k * x.hidden], x.hidden, std::back_inserter(rows));
      }
      ends.push_back(static_cast<int>(order.size()));
    }
    const DeviceMemory ends_on_gpu = uploaded(ends);
    const auto product = [&](const DeviceMemory& a, const Quantization& how, const Fp8Matrix& b,
                             std::int64_t n, std::int64_t k) {
      const Quantized q(a.data(), ends.back(), k, type, how);
      DeviceMemory c(2 * ends.back() * n);
      GroupedGemmArguments p{
          q.q.data(), b.data(),      c.data(), reinterpret_cast<const int*>(ends_on_gpu.data()),
          x.experts,  ends.back(),   n,        k,
          type,       &b == &gate_up};
      p.a_scales = q.scales;
      p.b_scales = b.scales;
      grouped_gemm(p);
      check(driver().synchronize(), "multiplying");
      return c;
    };
    const DeviceMemory last =
        product(product(uploaded(rows), x.x_quantization, gate_up, x.width, x.hidden),
                x.gated_quantization, down, x.hidden, x.width);
    const std::vector<double> results = download(last.data(), type, last.bytes() / 2);
    std::vector<Fp8Matrix::Sum> expected(x.tokens * x.hidden);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::int64_t pair = order[i / x.hidden];
      Fp8Matrix::Sum& sum = expected[pair / x.top_k * x.hidden + i % x.hidden];
      sum.value += factors[pair] * results[i];
      const double subnormal_step = type == DataType::fp16 ? 0x1p-24 : 0;
      sum.bound += 0x1p-20 * std::abs(factors[pair] * results[i]) + subnormal_step;
    }

    const DeviceMemory out(2 * (x.tokens + 1) * x.hidden);
    x.x = tokens.data();
    x.w_gate_up = gate_up.data();
    x.w_down = down.data();
    x.topk_ids = ids_on_gpu.data();
    x.topk_weights = weights.data();
    x.out = out.data();
    x.gate_up_scales = gate_up.scales;
    x.down_scales = down.scales;
    const DeviceMemory workspace(x.workspace_bytes = moe_workspace_bytes(x));
    x.workspace = workspace.data();
    const Quantized ready(x.x, x.tokens, x.hidden, type, x.x_quantization);
    MoeArguments done = x;
    done.x = ready.q.data();
    done.x_quantization = {ready.scales, true};
    Runner runner(grouped_gemm_op, Untuned());
    for (std::size_t i = 0; i <= kGroupedPaths.size(); ++i) {
      GroupedVariant variant = kGroupedPaths[i % kGroupedPaths.size()];
      const bool quantized_before = i == kGroupedPaths.size();
      std::deque<CompiledKernel> kernels;
      poison_now(workspace);
      poison_now(out);
      launch_moe(runner, quantized_before ? done : x, nullptr, [&](const auto& p) -> ProductKernel {
        variant.gated = p.swiglu;
        kernels.push_back(overlapping(variant.program(device_, DataType::fp8)));
        return {kernels.back(), variant};
      });
      EXPECT_EQ(count_outside(expected, out, type), 0)
          << to_string(variant.config()) << " on " << x.tokens << " tokens";
    }
    if (!check_order_) return;
    expect_in_order([&](Stream stream) { moe(x, stream); },
                    {&tokens, &ids_on_gpu, &weights, gate_up.arrays()[0], gate_up.arrays()[1],
                     down.arrays()[0], down.arrays()[1]},
                    out);
  }

  DeviceMemory scale_;
  bool check_order_ = false;
};

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(Fp8, EachPathOnSmallShapes) {
  expect_dense_right(141, 200, 1168, kSchemes[0]);
  expect_layer_right({.tokens = 2, .top_k = 3, .experts = 6, .hidden = 1168, .width = 144},
                     kSchemes[0]);
  expect_layer_right({.tokens = 150, .top_k = 2, .experts = 4, .hidden = 144, .width = 16},
                     kSchemes[2]);
}

TEST_F(Fp8, TheGemmIsWithinItsBoundInEachScheme) {
  for (const Scheme& scheme : kSchemes) {
    expect_dense_right(1, 8, 16, scheme);
    expect_dense_right(3, 136, 28672, scheme);
    expect_dense_right(301, 584, 400, scheme);
    expect_dense_right(2100, 2120, 32, scheme);
  }
}

TEST_F(Fp8, TheGroupedGemmIsWithinItsBoundInEachScheme) {
  for (const Scheme& scheme : kSchemes) {
    for (const bool gated : {false, true}) {
      expect_grouped_right({0, 1, 1, 18, 18, 400, 467}, 328, 272, scheme, gated);
      expect_grouped_right({2, 3}, 72, 7184, scheme, gated);
    }
  }
}

TEST_F(Fp8, TheExpertLayerIsItsStepsInEachScheme) {
  for (const Scheme& scheme : kSchemes) {
    for (const std::int64_t tokens : {1, 2, 32, 33, 700}) {
      expect_layer_right({.tokens = tokens, .top_k = 4, .experts = 20, .hidden = 272, .width = 400},
                         scheme);
    }
  }
}

TEST_F(Fp8, QuantisingRoundsToTheNearestNumber) {
  constexpr std::int64_t kRows = 37;
  constexpr std::int64_t kColumns = 2320;
  const DeviceMemory x = random_array(kRows * kColumns, DataType::bf16);
  std::vector<double> values = download(x.data(), DataType::bf16, kRows * kColumns);
  std::fill_n(values.begin(), kColumns + 128, 0);
  values[5 * kColumns + 300] = 3072;
  upload(x.data(), DataType::bf16, values);
  for (const Scales::Per per : {block, row, tensor}) {
    const Quantized got(x.data(), kRows, kColumns, DataType::bf16, by(per));
    const std::int64_t length = per == block ? 128 : kColumns;
    std::vector<double> scales;
    std::vector<double> quotients;
    for (std::int64_t at = 0; at < kRows * kColumns; at = std::ssize(quotients)) {
      const std::span part(&values[at], std::min(length, kColumns - at % kColumns));
      float most = 0;
      for (const double value : part) most = std::max(most, std::abs(static_cast<float>(value)));
      const float scale = per == block ? std::max(most, 1e-10F) / 448
                          : per == row ? std::max(most / 448, 1 / (448.0F * 512))
                                       : 0.007F;
      if (per != tensor) scales.push_back(scale);
      for (const double value : part) quotients.push_back(static_cast<float>(value) / scale);
    }
    const DeviceMemory expected(kRows * kColumns);
    upload(expected.data(), DataType::fp8, quotients);
    EXPECT_TRUE(download(got.q.data(), DataType::fp8, kRows * kColumns) ==
                download(expected.data(), DataType::fp8, kRows * kColumns));
    EXPECT_TRUE(download(got.factors.data(), DataType::fp32, std::ssize(scales)) == scales);
  }
}

TEST_F(Fp8, TheGemmQuantisesAsQuantizeDoesAndWaitsForTheKernelBeforeIt) {
  for (const Scheme& scheme : kSchemes) {
    const Fp8Matrix b(1, 264, 1040, scheme.weights, 128);
    const DeviceMemory a = random_array(std::int64_t{70} * 1040, scheme.type);
    const DeviceMemory c(std::int64_t{2} * 70 * 264);
    const DeviceMemory workspace(gemm_workspace_bytes(70, 1040));
    GemmArguments x{a.data(), b.data(), c.data(), 70, 264, 1040, scheme.type};
    x.b_scales = b.scales;
    x.a_quantization = by(scheme.activations);
    x.workspace = workspace.data();
    x.workspace_bytes = workspace.bytes();
    const auto call = [&](Stream stream) { gemm(x, stream); };
    expect_in_order(call, {&a, b.arrays()[0], b.arrays()[1]}, c);
    const std::vector<std::uint16_t> whole = bits_of(c);
    const Quantized ready(a.data(), 70, 1040, scheme.type, x.a_quantization);
    x.a = ready.q.data();
    x.a_quantization = {ready.scales, true};
    expect_in_order(call, {&ready.q, &ready.factors, b.arrays()[1]}, c);
    EXPECT_TRUE(bits_of(c) == whole);
  }
}

TEST_F(Fp8, AProductThatQuantisesItsRowsGivesTheBitsOfQuantize) {
  for (const Scheme& scheme : {kSchemes[0], kSchemes[3]}) {
    const Fp8Matrix b(1, 264, 1040, scheme.weights, 128);
    const DeviceMemory a = random_array(std::int64_t{19} * 1040, scheme.type);
    const DeviceMemory c(std::int64_t{2} * 19 * 264);
    GemmArguments x{a.data(), b.data(), c.data(), 19, 264, 1040, scheme.type};
    x.b_scales = b.scales;
    x.a_quantization = by(scheme.activations);
    const Quantized ready(a.data(), 19, 1040, scheme.type, x.a_quantization);
    GemmArguments done = x;
    done.a = ready.q.data();
    done.a_quantization = {ready.scales, true};
    int able = 0;
    for (const GemmVariant& variant : kDensePaths) {
      if (!can_quantize(variant, x.a_quantization)) continue;
      ++able;
      const CompiledKernel kernel = overlapping(variant.program(device_, DataType::fp8));
      expect_in_order([&](Stream stream) { launch_gemm(kernel, variant, x, stream); }, {&a}, c);
      const std::vector<std::uint16_t> whole = bits_of(c);
      launch_gemm(kernel, variant, done, nullptr);
      EXPECT_TRUE(bits_of(c) == whole) << to_string(variant.config());
    }
    EXPECT_GE(able, 3);
  }
}

TEST_F(Fp8, TheExpertLayerWaitsForTheKernelBeforeIt) {
  check_order_ = true;
  for (const std::int64_t tokens : {3, 300}) {
    expect_layer_right({.tokens = tokens, .top_k = 4, .experts = 12, .hidden = 256, .width = 128},
                       kSchemes[0]);
  }
}

TEST_F(Fp8, EveryConfigOfTheGemmIsRight) {
  CudaKernel kernel = gemm_op.tunable({device_, DataType::fp8});
  expect_all_admitted(kernel);
  kernel.configs = gemm_rule({device_, DataType::fp8}).configs;
  expect_all_admitted(kernel);
}

TEST_F(Fp8, EveryConfigOfTheGroupedGemmIsRight) {
  expect_all_admitted(grouped_gemm_op.tunable({device_, DataType::fp8, {{"gated", 0}}}));
}

}  // namespace
}  // namespace wavetune::test
