#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace wavetune {

/// One problem size, as numbers in the order of its family's columns:
///
///     gemm          m, n, k
///     grouped_gemm  the rows of each expert, then n, k
///     attention     batch, heads, kv_heads, q_len, kv_len, head_dim, causal
///     custom        the family's dimensions
using Shape = std::vector<std::int64_t>;

/// A variable of a family's shapes, and the range in which it is profiled.
struct Dimension {
  std::string name;
  std::int64_t min = 1;
  std::int64_t max = 1;
  /// Only multiples of this are profiled.
  std::int64_t multiple = 1;

  bool operator==(const Dimension&) const = default;
};

/// How a kernel's shape and config become G blocks that each run L loop iterations.
///
/// The built-in families read the tile from the parameters `block_m`, `block_n` and (not in
/// attention) `block_k`, and use `split_k`, `cluster_m` and `cluster_n` if a config has them.
/// In attention, `pack_heads` lets up to that many heads with the same keys share a tile's rows.
struct Family {
  enum class Kind { gemm, grouped_gemm, attention, custom };

  Kind kind = Kind::gemm;
  /// Narrow or widen the ranges at will. A built-in family's names and order are fixed; those of
  /// grouped_gemm are experts, rows (their total), n and k.
  std::vector<Dimension> dimensions;
  /// For `custom`: integer expressions over the dimensions and the config's parameters, with
  /// + - * / % ( ), cdiv(a, b), min(a, b) and max(a, b). `bytes` may be empty.
  std::string blocks;
  std::string loops;
  std::string bytes;

  static Family gemm();
  static Family grouped_gemm();
  static Family attention();
  /// Throws InputError for a bad name, range or expression.
  static Family custom(std::vector<Dimension> dimensions, std::string blocks, std::string loops,
                       std::string bytes = {});

  bool operator==(const Family&) const = default;
};

}  // namespace wavetune
