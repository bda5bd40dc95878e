#include "gpu/arrays.hpp"
#include "ops/attention/launch.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// One warp for each query. It counts the elements that are further from a double-precision result
/// than the rounding of the weights and of the output explains, and poisons the row again.
constexpr const char* kReference = R"(
struct Strides { long long batch, head, token; };
struct Sequences { const int* begin; const int* end; long long longest; };
__device__ long long at(Strides s, long long batch, long long head, long long token) {
  return batch * s.batch + head * s.head + token * s.token + threadIdx.x % 32;
}
extern "C" __global__ void count_wrong(const unsigned short* q, const unsigned short* k, const unsigned short* v,
    unsigned short* out, Strides qs, Strides kvs, Sequences queries, Sequences keys, long long batch, long long heads,
    long long kv_heads, long long q_len, long long kv_len, long long head_dim, bool causal, bool half, float scale,
    unsigned long long* wrong) {
  for (long long i = (1LL * blockIdx.x * blockDim.x + threadIdx.x) / 32; i < batch * heads * q_len; i += gridDim.x * blockDim.x / 32) {
    const long long token = i % q_len, head = i / q_len % heads, b = i / q_len / heads;
    const long long q_end = queries.end ? queries.end[b] : q_len;
    if (token >= q_end || (queries.begin && token < queries.begin[b])) continue;
    const long long end = (keys.end ? keys.end[b] : kv_len) - (causal ? q_end - 1 - token : 0);
    double sums[4] = {}, sizes[4] = {}, weight = 0;
    for (long long key = keys.begin ? keys.begin[b] : 0; key < end; ++key) {
      const long long row = at(kvs, b, head / (heads / kv_heads), key);
      double score = 0;
      for (int d = 0; d < head_dim; d += 32) score += widen(q[at(qs, b, head, token) + d], half) * widen(k[row + d], half);
      for (int step = 1; step < 32; step *= 2) score += __shfl_xor_sync(~0u, score, step);
      const double p = exp(score * scale);
      weight += p;
      for (int d = 0; d < head_dim; d += 32) {
        sums[d / 32] += p * widen(v[row + d], half);
        sizes[d / 32] += p * fabs(widen(v[row + d], half));
      }
    }
    for (int d = 0; d < head_dim; d += 32) {
      unsigned short& got = out[at(qs, b, head, token) + d];
      const double expected = weight == 0 ? 0 : sums[d / 32] / weight;
      const double room = weight == 0 ? 0 : (sizes[d / 32] / weight + fabs(expected)) * (half ? 0x1p-11 : 0x1p-8) + 1e-4;
      if (!(fabs(widen(got, half) - expected) <= room)) atomicAdd(wrong, 1ULL);
      got = 0xffff;
    }
  }
}
extern "C" __global__ void count_written(const unsigned short* out, long long elements, unsigned long long* written) {
  for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < elements; i += 1LL * gridDim.x * blockDim.x) {
    if (out[i] != 0xffff) atomicAdd(written, 1ULL);
  }
})";

using Ranges = std::vector<std::array<std::int32_t, 2>>;

/// Random tensors in the order [batch, token, head], with a spare head in each token.
class Call {
 public:
  /// With `shared`, all sequences lie on one token axis. Keys outside their ranges are NaN.
  explicit Call(const AttentionArguments& sizes, const Ranges& queries = {},
                const Ranges& keys = {}, bool shared = false)
      : arguments_(sizes) {
    AttentionArguments& x = arguments_;
    const auto strides = [&](std::int64_t heads, std::int64_t tokens) {
      const std::int64_t token = (heads + 1) * x.head_dim;
      return AttentionStrides{shared ? 0 : tokens * token, x.head_dim, token};
    };
    x.q_strides = x.out_strides = strides(x.heads, x.q_len);
    x.k_strides = x.v_strides = strides(x.kv_heads, x.kv_len);
    const std::int64_t copies = shared ? 1 : x.batch;
    const std::int64_t kv_elements = (copies * x.kv_len + 1) * x.k_strides.token;
    x.q = keep(random_array(copies * x.q_len * x.q_strides.token, x.type));
    x.k = keep(random_array(kv_elements, x.type));
    x.v = keep(random_array(kv_elements, x.type));
    for (std::int64_t b = 0; b < (shared ? 0 : std::ssize(keys)); ++b) {
      for (const std::size_t array : {1, 2}) {
        std::byte* const first = arrays_[array].data() + 2 * b * x.k_strides.batch;
        const std::int64_t token_bytes = 2 * x.k_strides.token;
        poison(first, keys[b][0] * token_bytes);
        poison(first + keys[b][1] * token_bytes, (x.kv_len - keys[b][1]) * token_bytes);
      }
    }
    x.queries = sequences(queries);
    x.keys = sequences(keys);
    x.out = keep(DeviceMemory(2 * (copies * x.q_len + 1) * x.q_strides.token));
  }

  const AttentionArguments& poisoned() {
    poison_now(arrays_.back());
    return arguments_;
  }

  /// Leaves the output poisoned.
  [[nodiscard]] std::uint64_t wrong_elements() const {
    static const CompiledKernel kWrong(
        {.source = kWiden + kReference, .entry = "count_wrong", .threads = 256});
    static const CompiledKernel kWritten(
        {.source = kWiden + kReference, .entry = "count_written", .threads = 256});
    const AttentionArguments& x = arguments_;
    const float scale = x.scale > 0 ? x.scale : 1 / std::sqrt(static_cast<float>(x.head_dim));
    const std::uint64_t wrong = count_with(
        kWrong, x.q, x.k, x.v, x.out, x.q_strides, x.k_strides, x.queries, x.keys, x.batch, x.heads,
        x.kv_heads, x.q_len, x.kv_len, x.head_dim, x.causal, x.type == DataType::fp16, scale);
    return wrong + count_with(kWritten, x.out, arrays_.back().bytes() / 2);
  }

  [[nodiscard]] std::vector<std::uint16_t> bits() const { return bits_of(arrays_.back()); }

 private:
  void* keep(DeviceMemory memory) { return arrays_.emplace_back(std::move(memory)).data(); }

  Sequences sequences(const Ranges& ranges) {
    if (ranges.empty()) return {};
    std::vector<std::int32_t> begins;
    std::vector<std::int32_t> ends;
    std::int32_t longest = 0;
    for (const auto& [begin, end] : ranges) {
      begins.push_back(begin);
      ends.push_back(end);
      longest = std::max(longest, end - begin);
    }
    return {static_cast<const std::int32_t*>(keep(uploaded(begins))),
            static_cast<const std::int32_t*>(keep(uploaded(ends))), longest};
  }

  AttentionArguments arguments_;
  std::vector<DeviceMemory> arrays_;
};

class AttentionKernel : public OnHopper {
 protected:
  /// One of each path through the kernel.
  void compile(int head_dim, DataType type) {
    head_dim_ = head_dim;
    type_ = type;
    variants_ = {{.block_m = 128, .block_n = 128},
                 {.block_m = 128, .block_n = 176, .pack_heads = 1},
                 {.block_m = 64, .block_n = 32, .num_stages = 3},
                 {.block_m = 192, .block_n = 64},
                 {.block_m = 128, .block_n = 64, .split_k = 3},
                 {.block_m = 64, .block_n = 128, .split_k = 8}};
    kernels_.clear();
    for (AttentionVariant& variant : variants_) {
      variant.head_dim = head_dim;
      kernels_.emplace_back(variant.program(device_, type));
    }
  }

  /// Batch, heads, heads of keys, and the two lengths.
  [[nodiscard]] AttentionArguments sized(const Shape& shape, bool causal, float scale = 0) const {
    return {.batch = shape[0],
            .heads = shape[1],
            .kv_heads = shape[2],
            .q_len = shape[3],
            .kv_len = shape[4],
            .head_dim = head_dim_,
            .causal = causal,
            .type = type_,
            .scale = scale};
  }

  void expect_right(Call call) {
    for (std::size_t i = 0; i < variants_.size(); ++i) {
      const AttentionArguments& x = call.poisoned();
      validate_attention(x);
      launch_attention(kernels_[i], variants_[i], x, nullptr);
      EXPECT_EQ(call.wrong_elements(), 0)
          << to_string(variants_[i].config()) << " on " << x.batch << 'x' << x.heads << '/'
          << x.kv_heads << 'x' << x.q_len << 'x' << x.kv_len << 'x' << x.head_dim
          << " causal=" << x.causal;
    }
  }

  std::int64_t head_dim_ = 128;
  DataType type_ = DataType::bf16;
  std::vector<AttentionVariant> variants_;
  std::vector<CompiledKernel> kernels_;
};

// Small enough for compute-sanitizer; see scripts/sanitize.sh.
TEST_F(AttentionKernel, EachPathOnSmallShapes) {
  compile(128, DataType::bf16);
  expect_right(Call(sized({1, 1, 1, 1, 1}, true)));
  expect_right(Call(sized({1, 2, 1, 200, 530}, true)));
  expect_right(Call(sized({140, 1, 1, 3, 40}, false)));
  expect_right(Call(sized({2, 2, 2, 90, 300}, true), {{0, 0}, {5, 81}}, {{9, 20}, {33, 290}}));
}

TEST_F(AttentionKernel, EveryConfigOfTheSpaceAndTheRuleIsRightInFp16) {
  for (const int head_dim : {64, 128}) {
    const Target target{device_, DataType::fp16, {{"head_dim", head_dim}}};
    CudaKernel kernel = attention_op.tunable(target);
    std::ranges::copy(attention_rule(target).configs, std::back_inserter(kernel.configs));
    expect_all_admitted(kernel);
  }
}

TEST_F(AttentionKernel, RaggedLengthsGroupsAndScales) {
  Random random(1);
  const auto draw = [&](double most) {
    return static_cast<std::int64_t>(random.log_uniform(1, most));
  };
  for (const auto& [head_dim, type] : {std::pair{128, DataType::bf16}, {64, DataType::fp16}}) {
    compile(head_dim, type);
    // Several rounds for each block.
    expect_right(Call(sized({90, 2, 2, 300, 300}, true)));
    for (const std::int64_t group : {1, 1, 2, 3, 4, 7, 8, 12, 16, 17, 40}) {
      const std::int64_t kv_heads = draw(4);
      const std::int64_t queries = draw(700 / std::sqrt(group));
      const Shape shape{draw(4), kv_heads * group, kv_heads, queries, queries + draw(1500) - 1};
      // A large scale makes the running maximum move often.
      expect_right(Call(sized(shape, random.below(3) > 0, group % 2 == 0 ? 0 : 0.9F)));
    }
  }
}

TEST_F(AttentionKernel, QueriesThatSeeNoKeyGiveZeros) {
  compile(128, DataType::bf16);
  expect_right(Call(sized({2, 4, 2, 400, 30}, true)));
  expect_right(Call(sized({2, 4, 2, 5, 0}, false)));
}

TEST_F(AttentionKernel, PaddedBatchesWithNanInThePadding) {
  compile(128, DataType::bf16);
  const Ranges keys{{0, 700}, {123, 700}, {0, 257}, {650, 651}, {40, 40}};
  for (const bool causal : {true, false}) {
    expect_right(Call(sized({5, 4, 1, 1, 700}, causal), {}, keys));
    expect_right(Call(sized({5, 2, 2, 333, 700}, causal), {}, keys));
  }
}

TEST_F(AttentionKernel, SequencesEndToEnd) {
  compile(64, DataType::fp16);
  const Ranges queries{{0, 1}, {1, 301}, {301, 301}, {301, 450}};
  const Ranges keys{{0, 900}, {900, 1200}, {1200, 1211}, {1211, 1400}};
  for (const bool causal : {true, false}) {
    expect_right(Call(sized({4, 6, 2, 450, 1400}, causal), queries, keys, true));
  }
}

TEST_F(AttentionKernel, RunsInAGraphAndGivesTheSameBitsEveryTime) {
  Call call(sized({1, 8, 2, 20, 3000}, true));
  const Attention op{Untuned()};
  op.warm_up();
  const AttentionArguments arguments = call.poisoned();
  EXPECT_GT(op.config(arguments).at("split_k"), 1);
  const auto replay = captured([&](Stream stream) { op(arguments, stream); });
  EXPECT_THAT(call.bits(), testing::Each(0xffff));
  replay();
  const std::vector<std::uint16_t> first = call.bits();
  EXPECT_EQ(call.wrong_elements(), 0);
  for (int run = 0; run < 5; ++run) {
    replay();
    EXPECT_TRUE(call.bits() == first);
  }
  attention(call.poisoned());
  EXPECT_EQ(call.wrong_elements(), 0);
}

}  // namespace
}  // namespace wavetune::test
