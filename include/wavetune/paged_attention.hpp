#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "wavetune/program.hpp"
#include "wavetune/untuned.hpp"

namespace wavetune {

/// What the host knows of a batch. The sequences' lengths stay on the GPU.
struct PagedBatch {
  /// Up to 8192.
  std::int64_t sequences = 0;
  /// The length of the token axis of q and out, with any padding.
  std::int64_t tokens = 0;
  /// A multiple of kv_heads.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  /// 64, 96, 128 or 256.
  std::int64_t head_dim = 0;
  /// The most queries and keys that a sequence is expected to have. They only steer the config:
  /// results are right for any lengths.
  std::int64_t max_q_len = 0;
  std::int64_t max_kv_len = 0;
  /// How many keys a query sees at most, its own among them; 0 for no limit.
  std::int64_t window = 0;
  /// Whether the keys and values are e4m3. The queries and the results are 16-bit either way.
  bool fp8_cache = false;
};

/// [tokens, heads, head_dim]. Strides are in elements and multiples of 8; 0 means packed.
struct TokenStrides {
  std::int64_t token = 0;
  std::int64_t head = 0;
};

/// [pages, page_size, kv_heads, head_dim], likewise. In FP8 they are multiples of 16.
struct CacheStrides {
  std::int64_t page = 0;
  std::int64_t token = 0;
  std::int64_t head = 0;
};

/// One layer's call. All arrays are on the GPU, and all but the indices and sinks 16-byte aligned.
struct PagedLayer {
  const void* q = nullptr;
  /// Slots that no query sees may hold anything.
  const void* k_cache = nullptr;
  const void* v_cache = nullptr;
  /// Tokens that belong to no sequence are not written. A query that sees no key gives zeros.
  void* out = nullptr;
  /// [sequences, block_table_columns]. Key i of a sequence is in the page that column i / page_size
  /// names. A page that the cache does not have reads as zeros.
  const std::int32_t* block_table = nullptr;
  std::int64_t block_table_columns = 0;
  std::int64_t pages = 0;
  /// A multiple of 8, unless the block table has one column.
  std::int64_t page_size = 0;
  /// What PagedPlan::schedule has filled.
  const void* schedule = nullptr;
  /// PagedPlan::workspace_bytes long. Calls that may overlap need one each.
  void* workspace = nullptr;
  DataType type = DataType::bf16;
  /// Above 0; 0 stands for 1 / sqrt(head_dim).
  float scale = 0;
  /// Unless it is 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  /// Optional: for each head, one more score that takes part in the softmax and has no value.
  const void* sinks = nullptr;
  /// fp32, or the same as `type`.
  DataType sinks_type = DataType::fp32;
  TokenStrides q_strides = {};
  TokenStrides out_strides = {};
  CacheStrides k_strides = {};
  CacheStrides v_strides = {};
  /// In elements; 0 means packed.
  std::int64_t block_table_stride = 0;
  /// For an FP8 cache: one float above 0 each, on the GPU, by which its numbers are multiplied.
  /// Null stands for 1.
  const float* k_scale = nullptr;
  const float* v_scale = nullptr;
};

/// The config for batches of one size. It owns no GPU memory, and nothing in it synchronises, so
/// its calls can be captured in a graph and replayed with other lengths.
class PagedPlan {
 public:
  [[nodiscard]] std::int64_t schedule_bytes() const;
  [[nodiscard]] std::int64_t workspace_bytes() const;
  [[nodiscard]] Config config() const;

  /// Shares the work out among the SMs by the real lengths, once for all layers of a step.
  /// Sequence s has the queries from query_starts[s] to before query_starts[s + 1], and they are
  /// the last of its kv_lens[s] keys. Whatever the arrays hold, nothing outside the tensors is
  /// touched. `schedule` is 16-byte aligned and schedule_bytes long.
  void schedule(const std::int32_t* query_starts, const std::int32_t* kv_lens, void* schedule,
                Stream stream = nullptr) const;

  /// out = softmax(q * k^T * scale) * v, where each query sees the keys up to its own.
  void attend(const PagedLayer& layer, Stream stream = nullptr) const;

 private:
  friend class PagedAttention;
  struct State;
  explicit PagedPlan(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// Hopper attention over a paged KV cache, for batches that mix prompts and decodes. Tables,
/// contexts, threads and loading are as for Gemm, with a table for each head size.
class PagedAttention {
 public:
  PagedAttention();
  /// The table serves the head size that it was made for.
  explicit PagedAttention(const std::filesystem::path& table);
  explicit PagedAttention(Untuned);

  /// Picks the config. Starts nothing on the GPU.
  [[nodiscard]] PagedPlan plan(const PagedBatch& batch) const;

  /// With fp8 it loads the kernels for an FP8 cache.
  void warm_up(std::int64_t head_dim = 128, DataType type = DataType::bf16) const;

 private:
  std::shared_ptr<detail::Runner> runner_;
};

}  // namespace wavetune
