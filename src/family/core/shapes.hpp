// The shapes that a decision is made for, in the form that it reads them.
//
// The headers in this folder use nothing but the standard library and each other: `wavetune export`
// copies them into the header that it generates, so that it picks exactly as the library does.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wavetune::detail::core {

/// Shapes with more multiply-adds than this are refused: the model's floats would overflow.
constexpr float kLargestSize = 1e27F;
constexpr std::int64_t kMostRows = std::int64_t{1} << 30;
constexpr std::size_t kMostExperts = 4096;

/// The profiled range of one dimension.
struct Range {
  std::int64_t min;
  std::int64_t max;
};

inline bool within(const Range* ranges, const std::int64_t* values, std::size_t count) {
  bool inside = true;
  for (std::size_t i = 0; i < count; ++i) {
    inside &= values[i] >= ranges[i].min;
    inside &= values[i] <= ranges[i].max;
  }
  return inside;
}

/// An empty shape is treated as the smallest one, so that it too gets a config.
[[gnu::always_inline]] inline float at_least_one(std::int64_t value) {
  return static_cast<float>(value < 1 ? 1 : value);
}

// Each shape offers:
//   size()    its multiply-adds, roughly
//   valid()   whether it can be decided
//   key()     the number that says most about which configs are worth scoring
//   within()  whether it lies in the profiled ranges

struct Gemm {
  std::int64_t m, n, k;

  [[gnu::always_inline]] float size() const {
    return at_least_one(m) * static_cast<float>(n) * static_cast<float>(k);
  }
  bool valid() const { return m >= 0 && n >= 1 && k >= 1 && size() <= kLargestSize; }
  std::int64_t key() const { return m; }
  bool within(const Range* ranges) const {
    const std::int64_t values[] = {m, n, k};
    return core::within(ranges, values, 3);
  }
};

struct Grouped {
  /// The rows of `count` experts, each of which stands for `weight` real ones.
  const std::int32_t* rows;
  std::size_t count;
  float weight;
  std::int64_t experts;
  /// Negative if any expert's rows are.
  std::int64_t total;
  /// Experts with at least one row.
  float active;
  std::int64_t n, k;

  static Grouped of_rows(const std::int32_t* rows, std::size_t count, std::int64_t n,
                         std::int64_t k) {
    std::uint64_t total = 0;
    std::int32_t active = 0;
    std::int32_t signs = 0;
    for (std::size_t i = 0; i < count; ++i) {
      total += static_cast<std::uint32_t>(rows[i]);
      active += rows[i] != 0 ? 1 : 0;
      signs |= rows[i];
    }
    return {rows,
            count,
            1,
            static_cast<std::int64_t>(count),
            signs < 0 ? -1 : static_cast<std::int64_t>(total),
            at_least_one(active),
            n,
            k};
  }

  static constexpr std::size_t kStandIns = 8;

  /// When only the total is known, assumes mildly skewed routing: experts' popularity is gamma
  /// distributed with shape 4. `stand_ins` receives the rows of kStandIns typical active experts.
  static Grouped of_total(std::int64_t total, std::int64_t experts, std::int64_t n, std::int64_t k,
                          std::int32_t* stand_ins) {
    constexpr float kOctileMeans[kStandIns] = {0.35F, 0.56F, 0.71F, 0.85F,
                                               1.0F,  1.17F, 1.41F, 1.95F};
    const float rows = at_least_one(total < kMostRows ? total : kMostRows);
    const float load = 1 + rows / at_least_one(experts) / 4;
    float active = at_least_one(experts) * (1 - 1 / (load * load * load * load));
    active = active < 1 ? 1 : active > rows ? rows : active;
    for (std::size_t i = 0; i < kStandIns; ++i) {
      const float spread = experts == 1 ? 1 : kOctileMeans[i];
      stand_ins[i] = static_cast<std::int32_t>(1.5F + (rows / active - 1) * spread);
    }
    return {stand_ins, kStandIns, active / kStandIns, experts, total, active, n, k};
  }

  [[gnu::always_inline]] float size() const {
    return at_least_one(total) * static_cast<float>(n) * static_cast<float>(k);
  }
  bool valid() const {
    return experts >= 1 && experts <= static_cast<std::int64_t>(kMostExperts) && total >= 0 &&
           total <= kMostRows && n >= 1 && k >= 1 && size() <= kLargestSize;
  }
  std::int64_t key() const { return static_cast<std::int64_t>(at_least_one(total) / active); }
  bool within(const Range* ranges) const {
    const std::int64_t values[] = {experts, total, n, k};
    return core::within(ranges, values, 4);
  }
};

/// The queries are the last q_len of the kv_len tokens.
struct Attention {
  std::int64_t batch, heads, kv_heads, q_len, kv_len, head_dim, causal;

  [[gnu::always_inline]] float size() const {
    return at_least_one(batch) * static_cast<float>(heads) * at_least_one(q_len) *
           at_least_one(kv_len) * static_cast<float>(head_dim);
  }
  bool valid() const {
    return batch >= 0 && heads >= 1 && kv_heads >= 1 && heads % kv_heads == 0 && q_len >= 0 &&
           kv_len >= 0 && head_dim >= 1 && (causal == 0 || (causal == 1 && q_len <= kv_len)) &&
           size() <= kLargestSize;
  }
  std::int64_t key() const { return q_len; }
  bool within(const Range* ranges) const {
    const std::int64_t values[] = {batch, heads, kv_heads, q_len, kv_len, head_dim, causal};
    return core::within(ranges, values, 7);
  }
};

struct Custom {
  const std::int64_t* values;
  std::size_t count;

  bool valid() const {
    for (std::size_t i = 0; i < count; ++i) {
      if (values[i] < 0) return false;
    }
    return true;
  }
  std::int64_t key() const { return values[0]; }
  bool within(const Range* ranges) const { return core::within(ranges, values, count); }
};

/// The outcome of a decision. `config` is -1 if a custom family's formula has no value.
struct Choice {
  int config;
  /// Aligned to be returned in a register of its own, so that `config` need not wait for it.
  alignas(8) float predicted_us;
};

}  // namespace wavetune::detail::core
