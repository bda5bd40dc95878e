// A simulated GPU that runs tiled kernels block by block.
//
// It shares no formula with the fitted models. It knows nothing of waves, G or L: it lists a
// kernel's blocks, and each books time on its SM's tensor cores and on the memory bus.
#pragma once

#include <string_view>

#include "base/device.hpp"
#include "base/numbers.hpp"
#include "family/shapes.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

/// One config, as the simulator runs it.
struct SimulatedKernel {
  /// Has block_m, block_n, num_stages and, but for attention, block_k. It may have the built-in
  /// kernels' split_k, cluster_m, cluster_n, swap_ab, row_step, ping_pong and pack_heads.
  Config config;
  Resources resources;
  /// Those that multiply.
  std::int64_t warps = 0;
  /// The SMs that it can use, and its blocks on each.
  int sms = 0;
  int slots = 0;
};

class SimulatedGpu {
 public:
  /// `name` is one of `named_device`'s.
  explicit SimulatedGpu(std::string_view name);

  [[nodiscard]] const Device& device() const { return device_; }

  /// A plain pipelined kernel, whose config also has num_warps.
  [[nodiscard]] SimulatedKernel plain_kernel(Mapping mapping, const Config& config) const;
  /// A kernel with the program's threads, shared memory and clusters. One warpgroup only loads.
  [[nodiscard]] SimulatedKernel kernel_like(const Program& program, const Config& config) const;

  /// One run, with blocks' times varying by a few percent.
  double run_us(const Family& family, ShapeView shape, const SimulatedKernel& kernel,
                Random& random) const;

  /// The bytes of all of a shape's arrays; 0 for a family that only formulas describe.
  [[nodiscard]] static double footprint_bytes(const Family& family, ShapeView shape);

 private:
  Device device_;
  double flops_per_us_ = 0;
  double bytes_per_us_ = 0;
};

}  // namespace wavetune::detail
