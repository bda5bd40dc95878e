// The C++ face of paged attention. tests/python/gpu checks its options against double precision.
#include "wavetune/paged_attention.hpp"

#include "gpu/arrays.hpp"
#include "ops/paged_attention/op.hpp"
#include "ops/reference.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

TEST_F(OnHopper, PagedAttentionOnPackedArraysMatchesTheHost) {
  constexpr std::int64_t kQueries = 40;
  constexpr std::int64_t kPages = 60;
  constexpr std::int64_t kPageElements = 16LL * 128;
  constexpr int kKeys = kPages * 16 - 5;
  const DeviceMemory q = random_array(kQueries * 128, DataType::bf16);
  const DeviceMemory k = random_array(kPages * kPageElements, DataType::bf16);
  const DeviceMemory v = random_array(kPages * kPageElements, DataType::bf16);
  const DeviceMemory out(q.bytes());
  std::vector<std::int32_t> backwards(kPages);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const DeviceMemory table = uploaded(backwards);
  const DeviceMemory lengths = uploaded<std::int32_t>({0, kQueries, kKeys});
  const auto* const starts = reinterpret_cast<const std::int32_t*>(lengths.data());

  const PagedAttention attention;
  attention.warm_up();
  const PagedPlan plan = attention.plan({1, kQueries, 1, 1, 128, kQueries, kKeys});
  const DeviceMemory schedule(plan.schedule_bytes());
  const DeviceMemory workspace(plan.workspace_bytes());
  const auto replay = captured([&](Stream stream) {
    plan.schedule(starts, starts + 2, schedule.data(), stream);
    plan.attend({q.data(), k.data(), v.data(), out.data(),
                 reinterpret_cast<const std::int32_t*>(table.data()), kPages, kPages, 16,
                 schedule.data(), workspace.data()},
                stream);
  });
  for (const DeviceMemory* memory : {&out, &schedule, &workspace}) poison_now(*memory);
  replay();

  const auto in_order = [&](const DeviceMemory& cache) {
    std::vector<double> all;
    for (const std::int32_t page : backwards) {
      const auto values =
          download(cache.data() + page * kPageElements * 2, DataType::bf16, kPageElements);
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  };
  std::vector<double> expected(kQueries * 128);
  attend_on_host(download(q.data(), DataType::bf16, kQueries * 128).data(), in_order(k).data(),
                 in_order(v).data(), expected.data(), {1, 1, 1, kQueries, kKeys, 128, true});
  EXPECT_THAT(download(out.data(), DataType::bf16, kQueries * 128),
              testing::Pointwise(testing::DoubleNear(0x1p-8), expected));
}

TEST_F(OnHopper, TheTunerAdmitsEveryPagedAttentionConfig) {
  for (const Config& traits : paged_attention_op.trait_values()) {
    expect_all_admitted(paged_attention_op.tunable(paged_attention_op.target(device_, traits)));
  }
}

}  // namespace
}  // namespace wavetune::test
