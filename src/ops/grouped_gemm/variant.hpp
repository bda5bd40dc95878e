// One config of the grouped GEMM: its parameters, its limits, and its program.
#pragma once

#include <string>
#include <vector>

#include "grouped_gemm/layout.hpp"
#include "ops/op.hpp"

namespace wavetune::detail {

/// Its functions are those of GemmVariant.
struct GroupedVariant {
  static constexpr const char* kTitle = "the built-in grouped GEMM";

  int block_m = 128;
  int block_n = 128;
  int block_k = 64;
  int num_stages = 4;
  /// A tile is multiplied at the least multiple of this that holds its rows.
  int row_step = 128;
  /// Blocks along N that share their rows of A by multicast.
  int cluster_n = 1;
  /// 1 gives each of two consumers whole tiles, in turn.
  int ping_pong = 0;
  /// A trait, not a parameter: whether the product ends in SwiGLU.
  bool gated = false;
  /// Not a parameter: `program` sets it by its type.
  bool fp8 = false;

  [[nodiscard]] GroupedVariant with(const Config& config) const;
  [[nodiscard]] Config config() const;

  [[nodiscard]] grouped_kernel::Layout layout(const Device& /*device*/ = {}) const {
    return {block_m, block_n, block_k, num_stages, row_step, cluster_n, ping_pong, fp8};
  }
  [[nodiscard]] std::string obstacle(const Device& device) const;
  [[nodiscard]] Program program(const Device& device, DataType type) const;

  auto operator<=>(const GroupedVariant&) const = default;
};

std::vector<Config> grouped_space(const Target& target);

}  // namespace wavetune::detail
