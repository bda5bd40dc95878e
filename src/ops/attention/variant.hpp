// One config of attention: its parameters, its limits, and its program.
#pragma once

#include <string>
#include <vector>

#include "attention/layout.hpp"
#include "ops/op.hpp"

namespace wavetune::detail {

/// Its functions are those of GemmVariant.
struct AttentionVariant {
  static constexpr const char* kTitle = "the built-in attention";

  /// Rows of queries, and keys in a step.
  int block_m = 128;
  int block_n = 128;
  /// For the keys, and as many for the values.
  int num_stages = 2;
  /// Blocks that share out a tile's keys.
  int split_k = 1;
  /// The most heads that share their keys and a tile. Needs no recompile.
  int pack_heads = 16;
  /// A trait, not a parameter.
  int head_dim = 128;

  [[nodiscard]] AttentionVariant with(const Config& config) const;
  [[nodiscard]] Config config() const;

  /// With a second stage for the queries if it is of use and costs no resident block.
  [[nodiscard]] attention_kernel::Layout layout(const Device& device) const;
  [[nodiscard]] std::string obstacle(const Device& device) const;
  [[nodiscard]] Program program(const Device& device, DataType type) const;

  auto operator<=>(const AttentionVariant&) const = default;
};

std::vector<Config> attention_space(const Target& target);

/// FlashAttention-3's rule: tiles that ignore the lengths, and the fewest splits that come near the
/// fullest waves. Here splits end at 8, and head size 64 has one tile, as 192 x 192 does not fit.
DefaultRule attention_rule(const Target& target);

}  // namespace wavetune::detail
