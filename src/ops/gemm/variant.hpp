// One config of the GEMM: its parameters, its limits, and its program.
#pragma once

#include <optional>
#include <string>

#include "gemm/layout.hpp"
#include "ops/op.hpp"

namespace wavetune::detail {

struct GemmVariant {
  static constexpr const char* kTitle = "the built-in GEMM";

  int block_m = 128;
  int block_n = 128;
  int block_k = 64;
  int num_stages = 4;
  /// 1 puts B on wgmma's 64-row side, so that block_m can be any multiple of 8.
  int swap_ab = 0;
  int split_k = 1;
  /// Blocks along M that share B by multicast, and along N that share A.
  int cluster_m = 1;
  int cluster_n = 1;
  /// Tile order: the height, in tiles, of the bands that sweep across N. Needs no recompile.
  int group_m = 16;
  /// 1 gives each of two consumers whole tiles, in turn.
  int ping_pong = 0;
  /// Not a parameter: `program` sets it by its type.
  bool fp8 = false;

  /// With the config's values: see `read_parameters`.
  [[nodiscard]] GemmVariant with(const Config& config) const;
  [[nodiscard]] Config config() const;

  /// Without store buffers, which depend on the device.
  [[nodiscard]] gemm_kernel::Layout layout() const {
    return {block_m,   block_n,   block_k,   num_stages, swap_ab, split_k,
            cluster_m, cluster_n, ping_pong, 0,          fp8};
  }
  /// With as many store buffers as are of use and fit beside the stages.
  [[nodiscard]] gemm_kernel::Layout layout(const Device& device) const;

  /// Why the kernel cannot be built this way for the device; empty if it can.
  [[nodiscard]] std::string obstacle(const Device& device) const;

  /// This variant with the most stages that let `resident` blocks share an SM; nothing if fewer
  /// than three would fit.
  [[nodiscard]] std::optional<GemmVariant> with_most_stages(const Device& device,
                                                            int resident = 1) const;

  /// Throws InputError if there is an obstacle.
  [[nodiscard]] Program program(const Device& device, DataType type) const;

  auto operator<=>(const GemmVariant&) const = default;
};

/// The kernel can be built many more ways than these. They are the regions in which winners lie,
/// kept to what compiles in about ten seconds.
std::vector<Config> gemm_space(const Target& target);

/// DeepGEMM's SM90 rule: of its tiles and clusters, the one with the fewest modelled cycles of L1
/// and L2 traffic, with the most stages that fit.
DefaultRule gemm_rule(const Target& target);

}  // namespace wavetune::detail
