#include <numeric>

#include "gpu/arrays.hpp"
#include "ops/grouped_gemm/launch.hpp"
#include "ops/reference.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// Counts the elements of C that are further from a double-precision result than rounding and fp32
/// summation explain, and those outside the experts' rows that are no longer poisoned.
constexpr const char* kReference = R"(
extern "C" __global__ void count_wrong(const unsigned short* a, const unsigned short* b, const unsigned short* c,
    const int* ends, long long experts, long long rows, long long n, long long k, long long lda, long long ldb,
    long long ldc, long long expert_stride, bool gated, bool half, unsigned long long* wrong) {
  for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < (rows + 1) * ldc; i += 1LL * gridDim.x * blockDim.x) {
    const long long row = i / ldc, column = i % ldc;
    int expert = 0;
    while (expert < experts && ends[expert] <= row) ++expert;
    bool right = c[i] == 0xffff;
    if (expert < experts && column < n) {
      double sums[2] = {};
      for (int part = 0; part < (gated ? 2 : 1); ++part) {
        const unsigned short* weights = b + expert * expert_stride + (part * n + column) * ldb;
        for (long long j = 0; j < k; ++j) sums[part] += widen(a[row * lda + j], half) * widen(weights[j], half);
      }
      const double expected = gated ? sums[0] / (1 + exp(-sums[0])) * sums[1] : sums[0];
      const double slope = gated ? 1 + fabs(sums[0]) + fabs(sums[1]) : 1;
      right = fabs(widen(c[i], half) - expected) <= fabs(expected) * (half ? 0x1p-11 : 0x1p-8) + 1e-4 * sqrt(double(k)) * slope;
    }
    if (!right) atomicAdd(wrong, 1ULL);
  }
})";

std::vector<std::int32_t> ends_of(const Shape& shape) {
  std::vector<std::int32_t> ends(shape.size() - 2);
  std::partial_sum(shape.begin(), shape.end() - 2, ends.begin());
  return ends;
}

/// Random operands. With padding, the rows also go on past the last expert's.
class Products {
 public:
  Products(const Shape& shape, DataType type, bool gated, std::int64_t padding = 0)
      : ends_(uploaded(ends_of(shape))) {
    GroupedGemmArguments& x = arguments_;
    x = {.ends = reinterpret_cast<const std::int32_t*>(ends_.data()),
         .experts = std::ssize(shape) - 2,
         .rows = ends_of(shape).back() + padding,
         .n = shape[shape.size() - 2],
         .k = shape.back(),
         .type = type,
         .swiglu = gated};
    x.lda = x.k + padding;
    x.ldb = x.k + 2 * padding;
    x.ldc = x.n + padding;
    x.b_expert_stride = x.n * (gated ? 2 : 1) * x.ldb + padding;
    x.a = (a_ = random_array(x.rows * x.lda, type)).data();
    x.b = (b_ = random_array(x.experts * x.b_expert_stride, type)).data();
    x.c = (c_ = DeviceMemory(2 * (x.rows + 1) * x.ldc)).data();
  }

  const GroupedGemmArguments& poisoned() {
    poison_now(c_);
    return arguments_;
  }

  [[nodiscard]] std::uint64_t wrong_elements() const {
    static const CompiledKernel kCount(
        {.source = kWiden + kReference, .entry = "count_wrong", .threads = 256});
    const GroupedGemmArguments& x = arguments_;
    return count_with(kCount, x.a, x.b, x.c, x.ends, x.experts, x.rows, x.n, x.k, x.lda, x.ldb,
                      x.ldc, x.b_expert_stride, x.swiglu, x.type == DataType::fp16);
  }

  [[nodiscard]] std::vector<std::uint16_t> bits() const { return bits_of(c_); }

 private:
  DeviceMemory ends_, a_, b_, c_;
  GroupedGemmArguments arguments_;
};

class GroupedKernel : public OnHopper {
 protected:
  /// One of each path through the kernel.
  void compile(DataType type, bool gated) {
    variants_ = {{.block_m = 16, .block_n = 64, .block_k = 256, .row_step = 8},
                 {.block_m = 48, .block_n = 192, .row_step = 16, .cluster_n = 2},
                 {.block_m = 256, .block_n = 128, .row_step = 32},
                 {.block_m = 192, .block_n = 256, .num_stages = 3, .row_step = 32, .cluster_n = 2}};
    kernels_.clear();
    for (GroupedVariant& variant : variants_) {
      variant.gated = gated;
      kernels_.emplace_back(variant.program(device_, type));
    }
  }

  void expect_right(Products products) {
    for (std::size_t i = 0; i < variants_.size(); ++i) {
      const GroupedGemmArguments& x = products.poisoned();
      launch_grouped_gemm(kernels_[i], variants_[i], x, nullptr);
      ASSERT_EQ(products.wrong_elements(), 0)
          << to_string(variants_[i].config()) << " swiglu=" << x.swiglu << " on " << x.experts
          << " experts, " << x.rows << 'x' << x.n << 'x' << x.k;
    }
  }

  std::vector<GroupedVariant> variants_;
  std::vector<CompiledKernel> kernels_;
};

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(GroupedKernel, EachPathOnSmallShapes) {
  for (const bool gated : {false, true}) {
    compile(DataType::bf16, gated);
    for (const Shape& shape : {Shape{1, 8, 8}, {0, 70, 0, 301, 328, 520}, {33, 5, 18040, 72}}) {
      expect_right(Products(shape, DataType::bf16, gated));
    }
  }
}

TEST_F(GroupedKernel, EveryConfigOfTheSpaceIsRightInFp16) {
  expect_all_admitted(grouped_gemm_op.tunable({device_, DataType::fp16, {{"gated", 0}}}));
}

TEST_F(GroupedKernel, SkewedAndEmptyExpertsStridesAndSwiglu) {
  Random random(1);
  const auto draw = [&](double most) {
    return static_cast<std::int64_t>(random.log_uniform(1, most));
  };
  for (const DataType type : {DataType::bf16, DataType::fp16}) {
    for (const bool gated : {false, true}) {
      compile(type, gated);
      for (int i = 0; i < 12; ++i) {
        Shape shape(i == 0 ? 1024 : draw(600));
        const double most = 20000 / static_cast<double>(shape.size());
        for (std::int64_t& rows : shape) rows = random.below(3) == 0 ? 0 : draw(most);
        shape[random.below(shape.size())] = draw(3000);
        shape.insert(shape.end(), {8 * draw(60), 8 * draw(60)});
        expect_right(Products(shape, type, gated, std::int64_t{i % 3} * 8));
      }
    }
  }
}

TEST_F(GroupedKernel, WeightsMayPass2To31Elements) {
  compile(DataType::bf16, false);
  Shape shape(512);
  shape.back() = 3;
  shape.insert(shape.end(), {2056, 2048});
  expect_right(Products(shape, DataType::bf16, false));
}

TEST_F(GroupedKernel, NonsenseInEndsTouchesNothingOutside) {
  Products products({50, 50, 50, 50, 64, 64}, DataType::bf16, false);
  GroupedGemmArguments arguments = products.poisoned();
  const DeviceMemory ends = uploaded<std::int32_t>({INT32_MIN, INT32_MAX, 7, 201});
  arguments.ends = reinterpret_cast<const std::int32_t*>(ends.data());
  grouped_gemm(arguments);
  const std::vector<std::uint16_t> bits = products.bits();
  EXPECT_THAT(std::vector(bits.end() - 64, bits.end()), testing::Each(0xffff));
}

TEST_F(GroupedKernel, AllConfigsGiveTheSameBits) {
  compile(DataType::fp16, false);
  Products products({300, 0, 7, 512, 1024}, DataType::fp16, false);
  grouped_gemm(products.poisoned());
  const std::vector<std::uint16_t> first = products.bits();
  for (std::size_t i = 0; i < variants_.size(); ++i) {
    launch_grouped_gemm(kernels_[i], variants_[i], products.poisoned(), nullptr);
    EXPECT_TRUE(products.bits() == first) << to_string(variants_[i].config());
  }
}

/// A layer with random operands, in which some ids name no expert.
class Layer {
 public:
  explicit Layer(const MoeArguments& sizes) : arguments_(sizes) {
    MoeArguments& x = arguments_;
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

  /// Three roundings lie between the operands and the result.
  [[nodiscard]] std::int64_t wrong_elements() const {
    const MoeArguments& x = arguments_;
    const double rounding = x.type == DataType::bf16 ? 0x1p-8 : 0x1p-11;
    const std::vector<double> got = download(x.out, x.type, x.tokens * x.ldo);
    const std::vector<double> expected = reference();
    std::int64_t wrong = 0;
    for (std::int64_t token = 0; token < x.tokens; ++token) {
      const std::span row(&expected[token * x.hidden], x.hidden);
      const double size = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) /
                                    static_cast<double>(x.hidden));
      for (std::int64_t i = 0; i < x.ldo; ++i) {
        const double value = got[token * x.ldo + i];
        const bool right =
            i < x.hidden ? std::abs(value - row[i]) <= rounding * (2 * std::abs(row[i]) + 4 * size)
                         : std::isnan(value);
        wrong += right ? 0 : 1;
      }
    }
    return wrong;
  }

 private:
  void* keep(DeviceMemory memory) { return arrays_.emplace_back(std::move(memory)).data(); }

  [[nodiscard]] std::vector<double> reference() const {
    const MoeArguments& x = arguments_;
    const std::int64_t matrix = x.width * x.hidden;
    const auto inputs = download(x.x, x.type, x.tokens * x.ldx);
    const auto gate_up = download(x.w_gate_up, x.type, x.experts * 2 * matrix);
    const auto down = download(x.w_down, x.type, x.experts * matrix);
    const auto weights = download(x.topk_weights, x.weights_type, std::ssize(ids_));
    std::vector<double> out(x.tokens * x.hidden);
    std::vector<double> middle(2 * x.width);
    std::vector<double> result(x.hidden);
    for (std::int64_t pair = 0; pair < std::ssize(ids_); ++pair) {
      const std::int64_t expert = ids_[pair];
      const std::int64_t token = pair / x.top_k;
      if (expert < 0 || expert >= x.experts) continue;
      multiply_on_host(&inputs[token * x.ldx], &gate_up[expert * 2 * matrix], middle.data(), 1,
                       2 * x.width, x.hidden);
      for (std::int64_t i = 0; i < x.width; ++i) {
        middle[i] *= middle[x.width + i] / (1 + std::exp(-middle[i]));
      }
      multiply_on_host(middle.data(), &down[expert * matrix], result.data(), 1, x.hidden, x.width);
      for (std::int64_t i = 0; i < x.hidden; ++i) {
        out[token * x.hidden + i] += weights[pair] * result[i];
      }
    }
    return out;
  }

  MoeArguments arguments_;
  std::vector<std::int64_t> ids_;
  std::vector<DeviceMemory> arrays_;
};

using ExpertLayer = OnHopper;

TEST_F(ExpertLayer, EachPathOnSmallShapes) {
  for (const MoeArguments& sizes : {
           MoeArguments{.tokens = 1,
                        .top_k = 8,
                        .experts = 8,
                        .hidden = 2312,
                        .width = 72,
                        .ldx = 2312,
                        .ldo = 2312},
           {.tokens = 37,
            .top_k = 2,
            .experts = 5,
            .hidden = 64,
            .width = 40,
            .type = DataType::fp16,
            .weights_type = DataType::fp16,
            .id_bytes = 8,
            .ldx = 72,
            .ldo = 80},
           {.tokens = 700,
            .top_k = 6,
            .experts = 512,
            .hidden = 72,
            .width = 24,
            .ldx = 72,
            .ldo = 72},
       }) {
    Layer layer(sizes);
    moe(layer.poisoned());
    EXPECT_EQ(layer.wrong_elements(), 0) << sizes.tokens << " tokens";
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
