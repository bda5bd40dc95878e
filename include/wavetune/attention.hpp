#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "wavetune/program.hpp"
#include "wavetune/untuned.hpp"

namespace wavetune {

/// In elements, and multiples of 8. All zero means packed [batch, heads, tokens, head_dim].
/// Otherwise `batch` alone may be 0: the whole batch then shares one token axis.
struct AttentionStrides {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t token = 0;
};

/// Sequence b has the tokens from begin[b] to before end[b]; both arrays are on the GPU. For
/// sequences that lie end to end, pass their running total and the same plus one. Whatever the
/// arrays hold, nothing outside the tensors is touched.
struct Sequences {
  const std::int32_t* begin = nullptr;
  const std::int32_t* end = nullptr;
  /// No sequence is longer; 0 stands for the whole token axis. The grid is sized by it.
  std::int64_t longest = 0;
};

/// out = softmax(q * k^T * scale) * v for each sequence and head. The tensors are on the GPU and
/// 16-byte aligned. A query that sees no key gives zeros.
struct AttentionArguments {
  const void* q = nullptr;
  const void* k = nullptr;
  const void* v = nullptr;
  void* out = nullptr;
  std::int64_t batch = 0;
  /// A multiple of kv_heads.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  /// The length of the token axis of q and out, and of k and v.
  std::int64_t q_len = 0;
  std::int64_t kv_len = 0;
  /// 64 or 128.
  std::int64_t head_dim = 0;
  /// A sequence's last query sees all its keys, and each query before it one fewer.
  bool causal = true;
  DataType type = DataType::bf16;
  /// Above 0; 0 stands for 1 / sqrt(head_dim).
  float scale = 0;
  AttentionStrides q_strides = {};
  AttentionStrides k_strides = {};
  AttentionStrides v_strides = {};
  AttentionStrides out_strides = {};
  /// Optional. Tokens outside the sequences may hold anything, and are not written.
  Sequences queries = {};
  Sequences keys = {};
};

/// Hopper attention, forward. Tables, contexts, threads and loading are as for Gemm, with a table
/// for each head size.
class Attention {
 public:
  Attention();
  /// The table serves the head size that it was made for.
  explicit Attention(const std::filesystem::path& table);
  explicit Attention(Untuned);

  /// Starts the work on `stream`, with no workspace and no synchronisation.
  void operator()(const AttentionArguments& arguments, Stream stream = nullptr) const;

  void warm_up(std::int64_t head_dim = 128, DataType type = DataType::bf16) const;

  /// The config that this call would run. Reads no pointer.
  [[nodiscard]] Config config(const AttentionArguments& arguments) const;

 private:
  std::shared_ptr<detail::Runner> runner_;
};

/// `Attention()(arguments, stream)`, with one Attention kept for each CUDA context.
void attention(const AttentionArguments& arguments, Stream stream = nullptr);

}  // namespace wavetune
