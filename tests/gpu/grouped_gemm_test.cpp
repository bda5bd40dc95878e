#include <numeric>

#include "gpu/arrays.hpp"
#include "gpu/grouped_paths.hpp"
#include "ops/grouped_gemm/launch.hpp"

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

  void expect_in_order(const CompiledKernel& kernel, const GroupedVariant& variant) const {
    test::expect_in_order(
        [&](Stream stream) { launch_grouped_gemm(kernel, variant, arguments_, stream); },
        {&ends_, &a_, &b_}, c_);
  }

 private:
  DeviceMemory ends_, a_, b_, c_;
  GroupedGemmArguments arguments_;
};

class GroupedKernel : public OnHopper {
 protected:
  void compile(DataType type, bool gated) {
    variants_ = grouped_paths();
    kernels_.clear();
    for (GroupedVariant& variant : variants_) {
      variant.gated = gated;
      kernels_.push_back(overlapping(variant.program(device_, type)));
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

TEST_F(GroupedKernel, WaitsForTheKernelBeforeIt) {
  for (const bool gated : {false, true}) {
    compile(DataType::bf16, gated);
    const Products products({0, 70, 0, 301, 328, 520}, DataType::bf16, gated);
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      SCOPED_TRACE(to_string(variants_[i].config()));
      products.expect_in_order(kernels_[i], variants_[i]);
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

}  // namespace
}  // namespace wavetune::test
