#include "ops/gemm/variant.hpp"

#include <array>

#include "cuda/sources.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

using gemm_kernel::Layout;

constexpr int kFewestStages = 3;
constexpr int kMostStages = 32;

constexpr std::array<Parameter<GemmVariant>, 10> kParameters{{
    {"block_m", &GemmVariant::block_m, 8, 256, 8},
    {"block_n", &GemmVariant::block_n, 8, 256, 8},
    {"block_k", &GemmVariant::block_k, 64, 512, 64},
    {"num_stages", &GemmVariant::num_stages, 2, kMostStages, 1},
    {"swap_ab", &GemmVariant::swap_ab, 0, 1, 1},
    {"split_k", &GemmVariant::split_k, 1, 8, 1},
    {"cluster_m", &GemmVariant::cluster_m, 1, 2, 1},
    {"cluster_n", &GemmVariant::cluster_n, 1, 2, 1},
    {"group_m", &GemmVariant::group_m, 1, 1024, 1},
    {"ping_pong", &GemmVariant::ping_pong, 0, 1, 1},
}};

}  // namespace

GemmVariant GemmVariant::with(const Config& config) const {
  return read_parameters<GemmVariant>(kParameters, config, *this);
}

Config GemmVariant::config() const { return write_parameters<GemmVariant>(kParameters, *this); }

Layout GemmVariant::layout(const Device& device) const {
  Layout layout = this->layout();
  if (layout.staged_store()) {
    layout.store_buffers = layout.slabs_per_consumer() * layout.chunks_per_slab();
    while (layout.store_buffers > 1 && layout.shared_bytes() > device.shared_bytes_per_block) {
      --layout.store_buffers;
    }
  }
  return layout;
}

std::string GemmVariant::obstacle(const Device& device) const {
  const Layout plan = layout(device);
  const bool short_tile = swap_ab == 0 && split_k == 1 && (block_m == 16 || block_m == 32);
  if (plan.rows() % gemm_kernel::kSlabRows != 0 && !short_tile) {
    return fmt::format("{} must be a multiple of 64", swap_ab != 0 ? "block_n" : "block_m");
  }
  if (split_k > 1 && plan.multicast_blocks() > 1) return "split_k excludes multicast";
  if (split_k > 1 && ping_pong != 0) return "split_k excludes ping_pong";
  if (block_m % (8 * cluster_n) != 0 || block_n % (8 * cluster_m) != 0) {
    return "each block's part of a multicast tile must be a multiple of 8 rows";
  }
  // Three consumers have room for a slab of 128 columns and its partial product.
  const bool roomy = fp8 && swap_ab == 0 && block_n == 128 && plan.consumers() == 3;
  return product_obstacle(plan, device,
                          roomy ? 128 : sm90::most_accumulator_registers(plan.consumers()));
}

std::optional<GemmVariant> GemmVariant::with_most_stages(const Device& device, int resident) const {
  return deepest(*this, device, resident, kFewestStages, kMostStages);
}

Program GemmVariant::program(const Device& device, DataType type) const {
  static const Program kSource = embedded_program("gemm/gemm.cu", "wavetune_gemm");
  GemmVariant typed = *this;
  typed.fp8 = type == DataType::fp8;
  Program program = configured(kSource, typed, device, type);
  const Layout plan = typed.layout(device);
  program.defines.erase("GROUP_M");
  program.defines["STORE_BUFFERS"] = std::to_string(plan.store_buffers);
  program.cluster_blocks = plan.cluster_blocks();
  program.overlaps_previous = fills_an_sm(program, device);
  return program;
}

}  // namespace wavetune::detail
