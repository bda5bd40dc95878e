#include <set>

#include "ops/gemm/launch.hpp"
#include "ops/tables.hpp"
#include "select/prepared_table.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

TEST(GemmSpace, OffersEveryKnobAndFitsTheDevice) {
  Device device = named_device("h100");
  std::map<std::string, std::set<std::int64_t>> values;
  for (const Config& config : gemm_space({device})) {
    EXPECT_EQ(GemmVariant().with(config).obstacle(device), "");
    EXPECT_EQ(GemmVariant().with(config).config(), config);
    for (const auto& entry : config.entries()) values[entry.first].insert(config.at(entry.first));
  }
  for (const auto& [name, offered] : values)
    EXPECT_GE(offered.size(), name.starts_with("block_") && name != "block_k" ? 16 : 2) << name;

  device.shared_bytes_per_sm = 100 << 10;
  device.shared_bytes_per_block = 99 << 10;
  for (const Config& config : gemm_space({device}))
    EXPECT_LE(GemmVariant().with(config).layout(device).shared_bytes(), 99 << 10);
}

TEST(GemmVariant, SaysWhyItCannotBeBuilt) {
  const auto obstacle = [](const GemmVariant& variant) {
    return variant.obstacle(named_device("h100"));
  };
  EXPECT_THAT(obstacle({.block_m = 80}), HasSubstr("block_m must be a multiple of 64"));
  EXPECT_THAT(obstacle({.block_m = 256, .block_n = 256}), HasSubstr("registers"));
  EXPECT_THAT(obstacle({.num_stages = 8}), HasSubstr("shared memory"));
  EXPECT_THAT(obstacle({.split_k = 2, .cluster_m = 2}), HasSubstr("multicast"));
}

TEST(DefaultRule, TakesTheFewestModelledCycles) {
  const auto pick = [&](std::int64_t m, std::int64_t n, std::int64_t k) {
    const GemmVariant v =
        GemmVariant().with(gemm_op.default_config({named_device("h100")}, {m, n, k}));
    return std::tuple(v.block_m, v.block_n, v.cluster_m * v.cluster_n, v.num_stages);
  };
  // One wave either way: the least traffic per block, and no cluster.
  EXPECT_EQ(pick(1, 4096, 4096), std::tuple(16, 32, 1, 32));
  // Exactly four waves of the largest tile, which pairs can share; 128 x 256 ties with it.
  EXPECT_THAT(pick(3072, 5632, 4096),
              testing::AnyOf(std::tuple(128, 256, 2, 4), std::tuple(256, 128, 2, 4)));
  EXPECT_GE(std::get<0>(pick(33, 4096, 4096)), 64);
}

TEST(Gemm, RefusesBadArgumentsBeforeTouchingTheGpu) {
  alignas(16) std::array<std::uint16_t, 64> data{};
  const auto with = [&](const auto& change) {
    GemmArguments arguments{
        .a = data.data(), .b = data.data(), .c = data.data(), .m = 1, .n = 8, .k = 8};
    change(arguments);
    return [=] { gemm(arguments); };
  };
  EXPECT_THAT(with([](auto& x) { x.k = 12; }), rejects("k must be a multiple of 8"));
  EXPECT_THAT(with([](auto& x) { x.n = 0; }), rejects("n must be a multiple of 8"));
  EXPECT_THAT(with([](auto& x) { x.m = -1; }), rejects("m must be at least 0"));
  EXPECT_THAT(with([](auto& x) { x.m = INT64_MAX; }), rejects("address space"));
  EXPECT_THAT(with([](auto& x) { x.b = nullptr; }), rejects("b is null"));
  EXPECT_THAT(with([&](auto& x) { x.a = &data[1]; }), rejects("a must be 16-byte aligned"));
  EXPECT_THAT(with([&](auto& x) { x.bias = &data[1]; }), rejects("bias must be 4-byte aligned"));
  EXPECT_THAT(with([](auto& x) { x.ldc = 12; }), rejects("ldc must be"));
  EXPECT_THAT(with([](auto& x) { x.type = DataType::fp32; }), rejects("bf16 or fp16"));
  EXPECT_NO_THROW(gemm({.n = 8, .k = 8}));
}

TEST(Gemm, RefusesAnotherKernelsTableAndAnotherArchitecture) {
  EXPECT_THAT(
      [] { read_op_table(make_selector(small_table(Family::Kind::gemm)), named_device("h100")); },
      rejects("not for the built-in GEMM"));
  EXPECT_THAT([] { require_hopper(named_device("a100")); },
              testing::ThrowsMessage<Error>(HasSubstr("a100 is sm_80")));
}

}  // namespace
}  // namespace wavetune::test
