#include <thread>

#include "gpu/arrays.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/tables.hpp"
#include "store/files.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// Counts the elements of C that are further from a double-precision product than rounding and
/// fp32 summation explain, and the padding elements that are no longer poisoned.
constexpr const char* kReference = R"(
extern "C" __global__ void count_wrong(const unsigned short* a, const unsigned short* b, const unsigned short* c,
    const unsigned short* bias, long long m, long long n, long long k, long long lda, long long ldb, long long ldc,
    bool half, unsigned long long* wrong) {
  for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < (m + 1) * ldc; i += 1LL * gridDim.x * blockDim.x) {
    const long long row = i / ldc, column = i % ldc;
    bool right = c[i] == 0xffff;
    if (row < m && column < n) {
      double sum = bias ? widen(bias[column], half) : 0;
      for (long long j = 0; j < k; ++j) sum += widen(a[row * lda + j], half) * widen(b[column * ldb + j], half);
      right = fabs(widen(c[i], half) - sum) <= fabs(sum) * (half ? 0x1p-11 : 0x1p-8) + 1e-4 * sqrt(double(k));
    }
    if (!right) atomicAdd(wrong, 1ULL);
  }
})";

/// Random operands, and a poisoned C with one row to spare.
class Product {
 public:
  Product(const Shape& shape, DataType type, bool bias, std::int64_t padding = 0)
      : a_(2 * shape[0] * (shape[2] + padding)),
        b_(2 * shape[1] * (shape[2] + 2 * padding)),
        c_(2 * (shape[0] + 1) * (shape[1] + padding)),
        bias_(bias ? 2 * shape[1] : 0),
        arguments_{
            a_.data(),         b_.data(), c_.data(),    shape[0],           shape[1],
            shape[2],          type,      bias_.data(), shape[2] + padding, shape[2] + 2 * padding,
            shape[1] + padding} {
    static RandomFill fill;
    for (const DeviceMemory* memory : {&a_, &b_, &bias_})
      fill(memory->data(), type, memory->bytes() / 2);
  }

  const GemmArguments& poisoned() {
    poison_now(c_);
    return arguments_;
  }

  [[nodiscard]] std::uint64_t wrong_elements() const {
    static const CompiledKernel kCount(
        {.source = kWiden + kReference, .entry = "count_wrong", .threads = 256});
    const GemmArguments& x = arguments_;
    return count_with(kCount, x.a, x.b, x.c, x.bias, x.m, x.n, x.k, x.lda, x.ldb, x.ldc,
                      x.type == DataType::fp16);
  }

  [[nodiscard]] std::vector<double> first_row() const {
    return download(c_.data(), arguments_.type, arguments_.n);
  }

  void expect_in_order(const CompiledKernel& kernel, const GemmVariant& variant) const {
    test::expect_in_order([&](Stream stream) { launch_gemm(kernel, variant, arguments_, stream); },
                          {&a_, &b_, &bias_}, c_);
  }

 private:
  DeviceMemory a_, b_, c_, bias_;
  GemmArguments arguments_;
};

/// One of each path through the kernel.
std::vector<GemmVariant> each_path() {
  return {{.block_m = 128, .block_n = 256, .cluster_m = 2},
          {.block_m = 256, .block_n = 176, .num_stages = 3, .cluster_n = 2, .group_m = 3},
          {.block_m = 192, .block_n = 80, .cluster_m = 2, .cluster_n = 2},
          {.block_m = 104, .block_n = 192, .swap_ab = 1},
          {.block_m = 128, .block_n = 104, .cluster_n = 2, .ping_pong = 1},
          {.block_m = 24, .block_n = 192, .swap_ab = 1, .ping_pong = 1},
          {.block_m = 16, .block_n = 24, .block_k = 256},
          {.block_m = 8, .block_n = 64, .block_k = 128, .swap_ab = 1},
          {.block_m = 8, .block_n = 64, .swap_ab = 1, .split_k = 8},
          {.block_m = 80, .block_n = 128, .swap_ab = 1, .split_k = 3},
          {.block_m = 128, .block_n = 48, .split_k = 4}};
}

class GemmKernel : public OnHopper {
 protected:
  std::vector<CompiledKernel> compiled(std::span<const GemmVariant> variants, DataType type) {
    std::vector<CompiledKernel> kernels;
    for (const GemmVariant& variant : variants)
      kernels.push_back(overlapping(variant.program(device_, type)));
    return kernels;
  }

  void expect_right(std::span<const GemmVariant> variants, std::span<const CompiledKernel> kernels,
                    Product product) {
    for (std::size_t i = 0; i < variants.size(); ++i) {
      const GemmArguments& x = product.poisoned();
      launch_gemm(kernels[i], variants[i], x, nullptr);
      ASSERT_EQ(product.wrong_elements(), 0)
          << to_string(variants[i].config()) << " on " << x.m << 'x' << x.n << 'x' << x.k;
    }
  }
};

TEST_F(GemmKernel, EveryConfigOfTheSpaceIsRightInFp16) {
  expect_all_admitted(gemm_op.tunable({device_, DataType::fp16}));
}

TEST_F(GemmKernel, EveryConfigOfTheDefaultRuleIsRight) {
  CudaKernel kernel = gemm_op.tunable({device_});
  kernel.configs = gemm_rule({device_}).configs;
  expect_all_admitted(kernel);
}

TEST_F(GemmKernel, RaggedEdgesStridesAndBias) {
  for (const DataType type : {DataType::bf16, DataType::fp16}) {
    const std::vector<CompiledKernel> kernels = compiled(each_path(), type);
    Random random(1);
    const auto eights = [&](double most) {
      return 8 * static_cast<std::int64_t>(random.log_uniform(1, most));
    };
    expect_right(each_path(), kernels, Product({1, 8, 8}, type, true));
    expect_right(each_path(), kernels, Product({1, 4096, 4096}, type, false));
    for (int i = 0; i < 100; ++i) {
      const Shape shape{static_cast<std::int64_t>(random.log_uniform(1, 3000)), eights(400),
                        eights(200)};
      expect_right(each_path(), kernels, Product(shape, type, i % 2 == 0, std::int64_t{i % 3} * 8));
    }
  }
}

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(GemmKernel, EachPathOnSmallShapes) {
  const std::vector<CompiledKernel> kernels = compiled(each_path(), DataType::bf16);
  for (const Shape& shape : {Shape{1, 72, 8}, {261, 328, 1096}, {70, 36040, 72}}) {
    expect_right(each_path(), kernels, Product(shape, DataType::bf16, true));
  }
}

TEST_F(GemmKernel, WaitsForTheKernelBeforeIt) {
  const std::vector<CompiledKernel> kernels = compiled(each_path(), DataType::bf16);
  const Product product({70, 520, 1096}, DataType::bf16, true);
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    SCOPED_TRACE(to_string(each_path()[i].config()));
    product.expect_in_order(kernels[i], each_path()[i]);
  }
}

TEST_F(GemmKernel, AChainThatFeedsOnItselfGivesTheBitsOfSeparateLaunches) {
  constexpr std::int64_t kSide = 384;
  const std::vector<GemmVariant> variants = each_path();
  const std::vector<CompiledKernel> kernels = compiled(variants, DataType::bf16);
  Random random(1);
  std::vector<double> values(3 * kSide * kSide);
  for (double& value : values) value = random.normal() / std::sqrt(kSide);
  const DeviceMemory matrices(2 * std::ssize(values));
  const auto matrix = [&](std::size_t i) { return matrices.data() + i % 3 * 2 * kSide * kSide; };
  // Each product takes the last one's result as its rows or as its weights, and writes over what
  // that one read.
  const auto step = [&](std::size_t i, Stream stream) {
    void* const last = matrix(i % 2);
    launch_gemm(kernels[i], variants[i],
                {i % 4 < 2 ? last : matrix(2), i % 4 < 2 ? matrix(2) : last, matrix(1 - i % 2),
                 kSide, kSide, kSide},
                stream);
  };
  upload(matrices.data(), DataType::bf16, values);
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    step(i, nullptr);
    check(driver().synchronize(), "multiplying");
  }
  const std::vector<std::uint16_t> separate = bits_of(matrices);
  EXPECT_THAT(download(matrices.data(), DataType::bf16, 2 * kSide * kSide),
              testing::Each(testing::DoubleNear(0, 100)));
  const auto replay = captured([&](Stream stream) {
    for (std::size_t i = 0; i < kernels.size(); ++i) step(i, stream);
  });
  for (int run = 0; run < 20; ++run) {
    upload(matrices.data(), DataType::bf16, values);
    replay();
    ASSERT_TRUE(bits_of(matrices) == separate);
  }
}

TEST_F(GemmKernel, EachMatrixMayPass2To31Elements) {
  std::size_t free = 0;
  std::size_t total = 0;
  driver().memory_info(&free, &total);
  if (free < std::size_t{40} << 30) GTEST_SKIP() << "needs 40 GiB of free GPU memory";
  const std::vector<GemmVariant> variants{each_path()[0], each_path()[5], each_path()[9]};
  const std::vector<CompiledKernel> kernels = compiled(variants, DataType::bf16);
  for (const Shape& shape : {Shape{70001, 32776, 8}, {2200001, 8, 1032}, {3, 2200008, 1032}}) {
    expect_right(variants, kernels, Product(shape, DataType::bf16, true));
  }
  // More rows than one launch can address.
  expect_right({variants.data(), 1}, kernels,
               Product({(1 << 30) + 77, 8, 8}, DataType::bf16, false));
}

TEST_F(GemmKernel, SplitKGivesTheSameBitsOnEveryRunAndAtEveryBatchSize) {
  const GemmVariant variant = each_path()[9];
  const CompiledKernel kernel(variant.program(device_, DataType::fp16));
  Product product({300, 2048, 8192}, DataType::fp16, true);
  launch_gemm(kernel, variant, product.poisoned(), nullptr);
  const std::vector<double> first = product.first_row();
  for (const std::int64_t rows : {300, 300, 1, 81}) {
    GemmArguments arguments = product.poisoned();
    arguments.m = rows;
    launch_gemm(kernel, variant, arguments, nullptr);
    EXPECT_EQ(product.first_row(), first);
  }
}

TEST_F(GemmKernel, PinningSplitKFixesTheOrderOfSummation) {
  const std::vector<std::vector<GemmVariant>> pinned{
      {each_path()[0], each_path()[3], each_path()[4], each_path()[5]},
      {each_path()[9], {.block_m = 128, .block_n = 48, .split_k = 3}}};
  Product product({100, 2048, 4104}, DataType::fp16, true);
  for (const std::vector<GemmVariant>& variants : pinned) {
    std::vector<std::vector<double>> rows;
    for (const GemmVariant& variant : variants) {
      const CompiledKernel kernel(variant.program(device_, DataType::fp16));
      launch_gemm(kernel, variant, product.poisoned(), nullptr);
      rows.push_back(product.first_row());
    }
    EXPECT_THAT(rows, testing::Each(rows.front()));
  }
}

TEST_F(GemmKernel, ThePublicCallUsesTheShippedTableFromAnyThread) {
  Product product({300, 1024, 520}, DataType::bf16, true);
  std::jthread([&, arguments = product.poisoned()] { gemm(arguments); }).join();
  EXPECT_EQ(product.wrong_elements(), 0);
  if (const auto table = shipped_table(gemm_op, {device_})) {
    EXPECT_EQ(Gemm().config(300, 1024, 520),
              table->selector.configs()[table->selector.select(GemmShape{300, 1024, 520}).config]);
  }
  EXPECT_EQ(Gemm(Untuned()).config(300, 1024, 520),
            gemm_op.default_config({device_}, {300, 1024, 520}));
}

TEST_F(GemmKernel, ADamagedCachedTableIsPassedOverAndAnotherOpsIsRefused) {
  const Config usual = Gemm().config(300, 1024, 520);
  create_directories(installed_table("gemm", device_).parent_path());
  write_file(installed_table("gemm", device_), "{\"format\": ");
  EXPECT_EQ(Gemm().config(300, 1024, 520), usual);
  EXPECT_THAT([] { Gemm(source_file("tables/attention-h100.json")); },
              rejects("a table for attention, not for gemm"));
}

TEST_F(GemmKernel, ATunedTableIsFoundAndRunsInAGraphOnTheCallersStream) {
  const Finished tuned = cli("tune gemm --budget 5s --pin split_k=2 --max-configs 4");
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  const Gemm tuned_gemm;
  EXPECT_EQ(tuned_gemm.config(77, 1024, 4096).at("split_k"), 2);
  tuned_gemm.warm_up();

  Product product({77, 1024, 4096}, DataType::bf16, false);
  const GemmArguments arguments = product.poisoned();
  const auto replay = captured([&](Stream stream) { tuned_gemm(arguments, stream); });
  EXPECT_EQ(product.wrong_elements(), 77 * 1024);
  replay();
  EXPECT_EQ(product.wrong_elements(), 0);
}

}  // namespace
}  // namespace wavetune::test
