#include "ops/gemm/variant.hpp"

#include <algorithm>
#include <array>

#include "cuda/memory.hpp"
#include "cuda/sources.hpp"
#include "select/fail.hpp"

namespace wavetune::detail {
namespace {

using gemm_kernel::Layout;

struct Parameter {
  const char* name;
  int GemmVariant::* member;
  int least;
  int most;
  int multiple;
};

constexpr int kFewestStages = 3;
constexpr int kMostStages = 32;

constexpr std::array<Parameter, 9> kParameters{{
    {"block_m", &GemmVariant::block_m, 8, 256, 8},
    {"block_n", &GemmVariant::block_n, 8, 256, 8},
    {"block_k", &GemmVariant::block_k, 64, 512, 64},
    {"num_stages", &GemmVariant::num_stages, 2, kMostStages, 1},
    {"swap_ab", &GemmVariant::swap_ab, 0, 1, 1},
    {"split_k", &GemmVariant::split_k, 1, 8, 1},
    {"cluster_m", &GemmVariant::cluster_m, 1, 2, 1},
    {"cluster_n", &GemmVariant::cluster_n, 1, 2, 1},
    {"group_m", &GemmVariant::group_m, 1, 1024, 1},
}};

/// What is left of a consumer's registers once addresses and descriptors have theirs.
int most_accumulator_registers(const Layout& layout) { return layout.consumers() == 3 ? 96 : 192; }

}  // namespace

GemmVariant GemmVariant::from(const Config& config) {
  GemmVariant variant;
  for (const Parameter& parameter : kParameters) {
    const std::int64_t value = config.at(parameter.name);
    if (value < parameter.least || value > parameter.most || value % parameter.multiple != 0) {
      reject("the GEMM takes {} from {} to {} in steps of {}, not {}", parameter.name,
             parameter.least, parameter.most, parameter.multiple, value);
    }
    variant.*parameter.member = static_cast<int>(value);
  }
  if (config.entries().size() != kParameters.size()) {
    reject("the config [{}] has parameters that the GEMM does not", to_string(config));
  }
  return variant;
}

Config GemmVariant::config() const {
  Config config;
  for (const Parameter& parameter : kParameters)
    config.set(parameter.name, this->*parameter.member);
  return config;
}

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
  if (plan.accumulator_registers() > most_accumulator_registers(plan)) {
    return "the tile's sums do not fit in registers";
  }
  if (split_k > 1 && plan.multicast_blocks() > 1) return "split_k excludes multicast";
  if (block_m % (8 * cluster_n) != 0 || block_n % (8 * cluster_m) != 0) {
    return "each block's part of a multicast tile must be a multiple of 8 rows";
  }
  if (plan.shared_bytes() > device.shared_bytes_per_block) {
    return fmt::format("it needs {} bytes of shared memory, and a block has {}",
                       plan.shared_bytes(), device.shared_bytes_per_block);
  }
  return {};
}

std::optional<GemmVariant> GemmVariant::with_most_stages(const Device& device, int resident) const {
  const int reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
  GemmVariant variant = *this;
  for (variant.num_stages = kMostStages; variant.num_stages >= kFewestStages;
       --variant.num_stages) {
    const int bytes = variant.layout(device).shared_bytes() + reserved;
    if (bytes * resident <= device.shared_bytes_per_sm) {
      return variant.obstacle(device).empty() ? std::optional(variant) : std::nullopt;
    }
  }
  return std::nullopt;
}

Program GemmVariant::program(const Device& device, DataType type) const {
  if (const std::string reason = obstacle(device); !reason.empty()) {
    reject("the GEMM cannot run [{}]: {}", to_string(config()), reason);
  }
  const Layout plan = layout(device);
  static const Program kSource = embedded_program("gemm/gemm.cu", "wavetune_gemm");
  Program program = kSource;
  program.defines = defines_for(config());
  program.defines.erase("GROUP_M");
  program.defines["STORE_BUFFERS"] = std::to_string(plan.store_buffers);
  program.defines["ELEMENT"] = type_name(type);
  program.threads = plan.threads();
  program.shared_bytes = plan.shared_bytes();
  program.cluster_blocks = plan.cluster_blocks();
  return program;
}

}  // namespace wavetune::detail
