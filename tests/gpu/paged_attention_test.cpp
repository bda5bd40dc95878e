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

  const auto in_order = [&](const DeviceMemory& cache) {
    std::vector<double> all;
    for (const std::int32_t page : backwards) {
      const auto values =
          download(cache.data() + page * kPageElements * 2, DataType::bf16, kPageElements);
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  };
  const auto expect_near = [&](double absolute, double relative) {
    for (const DeviceMemory* memory : {&out, &schedule, &workspace}) poison_now(*memory);
    replay();
    std::vector<double> expected(kQueries * 128);
    attend_on_host(download(q.data(), DataType::bf16, kQueries * 128).data(), in_order(k).data(),
                   in_order(v).data(), expected.data(), {1, 1, 1, kQueries, kKeys, 128, true});
    const std::vector<double> got = download(out.data(), DataType::bf16, kQueries * 128);
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_NEAR(got[i], expected[i], absolute + relative * std::abs(expected[i])) << i;
    }
  };
  expect_near(0x1p-8, 0);
  // Now every weight is 1. The tile is cut into parts, and yet only its result may be rounded.
  upload(q.data(), DataType::bf16, std::vector<double>(kQueries * 128));
  expect_near(0x1p-20, 0x1p-8);
}

TEST_F(OnHopper, TheTunerAdmitsEveryPagedAttentionConfig) {
  for (const Config& traits : paged_attention_op.trait_values()) {
    expect_all_admitted(paged_attention_op.tunable(paged_attention_op.target(device_, traits)));
  }
}

/// Two decodes, an empty sequence and a prompt, over pages in which each token's keys and values
/// lie side by side. Slots that no sequence has are NaN.
class Fp8Cache : public OnHopper {
 protected:
  static constexpr std::int64_t kHeads = 6;
  static constexpr std::int64_t kKvHeads = 2;
  static constexpr std::int64_t kColumns = 32;
  static constexpr std::int64_t kSlots = 4 * kColumns * 16;
  static constexpr std::array<int, 5> kStarts{0, 1, 1, 41, 42};
  static constexpr std::array<int, 4> kLengths{500, 0, 133, 3};
  static constexpr std::array<float, 2> kScales{0.7F, 0.3F};

  static std::int64_t slot_of(std::int64_t sequence, std::int64_t key) {
    return kSlots - 16 - (key / 16 * 4 + sequence) * 16 + key % 16;
  }

  void expect_right(std::int64_t head_dim, std::int64_t window, PagedLayer layer) {
    const PagedBatch batch{4, kStarts[4], kHeads, kKvHeads, head_dim, 40, 500, window, true};
    const std::int64_t slot = 2 * kKvHeads * head_dim;
    const DeviceMemory cache = random_array(kSlots * slot, DataType::fp8);
    const std::vector<double> random = download(cache.data(), DataType::fp8, cache.bytes());
    numbers_.assign(random.size(), NAN);
    std::vector<std::int32_t> pages;
    for (std::int64_t i = 0; i < kSlots; ++i) {
      const auto [sequence, key] = std::div(i, kColumns * 16);
      const std::int64_t own = slot_of(sequence, key);
      if (key % 16 == 0) pages.push_back(static_cast<int>(own / 16));
      if (key < kLengths[sequence]) std::copy_n(&random[own * slot], slot, &numbers_[own * slot]);
    }
    upload(cache.data(), DataType::fp8, numbers_);
    const DeviceMemory q = random_array(batch.tokens * kHeads * head_dim, layer.type);
    const DeviceMemory out(q.bytes());
    const DeviceMemory table = uploaded(pages);
    const DeviceMemory starts = uploaded(std::vector(kStarts.begin(), kStarts.end()));
    const DeviceMemory lengths = uploaded(std::vector(kLengths.begin(), kLengths.end()));
    const DeviceMemory scales = uploaded(std::vector(kScales.begin(), kScales.end()));
    const DeviceMemory sinks = random_array(kHeads, layer.sinks_type = layer.type);
    layer.q = q.data();
    layer.k_cache = cache.data();
    layer.v_cache = cache.data() + head_dim;
    layer.k_strides = layer.v_strides = {16 * slot, slot, 2 * head_dim};
    layer.out = out.data();
    layer.block_table = reinterpret_cast<const std::int32_t*>(table.data());
    layer.block_table_columns = kColumns;
    layer.pages = kSlots / (layer.page_size = 16);
    layer.sinks = sinks.data();
    layer.k_scale = reinterpret_cast<const float*>(scales.data());
    layer.v_scale = layer.k_scale + 1;
    const std::vector<double> expected = on_host(batch, layer);

    Runner runner(paged_attention_op, Untuned());
    const auto configs = std::ssize(paged_space(device_, static_cast<int>(head_dim), true));
    for (const std::int64_t config : {kPicked, std::int64_t{0}, configs - 1}) {
      const PagedRun run(runner, batch, config);
      const DeviceMemory schedule(run.launch().schedule_bytes());
      const DeviceMemory workspace(run.launch().workspace_bytes());
      for (const DeviceMemory* memory : {&out, &schedule, &workspace}) poison_now(*memory);
      layer.schedule = schedule.data();
      layer.workspace = workspace.data();
      run.schedule(reinterpret_cast<const std::int32_t*>(starts.data()),
                   reinterpret_cast<const std::int32_t*>(lengths.data()), schedule.data(), nullptr);
      run.attend(layer, nullptr);
      EXPECT_THAT(download(out.data(), layer.type, out.bytes() / 2),
                  testing::Pointwise(testing::DoubleNear(traits_of(layer.type).epsilon), expected))
          << to_string(run.launch().variant().config()) << " at head size " << head_dim;
    }
  }

 private:
  [[nodiscard]] std::vector<double> on_host(const PagedBatch& batch, const PagedLayer& x) const {
    const std::int64_t size = batch.head_dim;
    const std::vector<double> q = download(x.q, x.type, batch.tokens * kHeads * size);
    const std::vector<double> sinks = download(x.sinks, x.sinks_type, kHeads);
    std::vector<double> out(q.size());
    for (std::int64_t row = 0; row < batch.tokens * kHeads; ++row) {
      const auto [token, head] = std::div(row, kHeads);
      const std::int64_t sequence = std::ranges::upper_bound(kStarts, token) - kStarts.begin() - 1;
      const std::int64_t end = kLengths[sequence] - (kStarts[sequence + 1] - token - 1);
      const std::int64_t seen = batch.window == 0 ? end : std::min(end, batch.window);
      const std::span sums(&out[row * size], size);
      double total = std::exp(sinks[head]);
      for (std::int64_t key = end - seen; key < end; ++key) {
        const double* const k =
            &numbers_[(slot_of(sequence, key) * kKvHeads + head * kKvHeads / kHeads) * 2 * size];
        double score = std::inner_product(k, k + size, &q[row * size], 0.0) * kScales[0] /
                       std::sqrt(static_cast<double>(size));
        if (x.soft_cap > 0) score = x.soft_cap * std::tanh(score / x.soft_cap);
        const double weight = std::exp(score);
        total += weight;
        for (std::int64_t i = 0; i < size; ++i) sums[i] += weight * k[size + i] * kScales[1];
      }
      for (double& sum : sums) sum /= total;
    }
    return out;
  }

  std::vector<double> numbers_;
};

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(Fp8Cache, EachPathOnSmallShapes) {
  expect_right(128, 0, {.type = DataType::bf16});
  expect_right(96, 70, {.type = DataType::fp16, .soft_cap = 2});
}

TEST_F(Fp8Cache, TheOtherHeadSizesMatchTheHost) {
  expect_right(64, 128, {.type = DataType::fp16});
  expect_right(256, 0, {.type = DataType::bf16, .soft_cap = 3});
}

TEST_F(Fp8Cache, TheTunerAdmitsEveryConfig) {
  for (const Config& traits : paged_attention_op.trait_values()) {
    expect_all_admitted(paged_attention_op.tunable({device_, DataType::fp8, traits}));
  }
}

}  // namespace
}  // namespace wavetune::test
