// Between a Config and the struct that holds one config of a built-in kernel, its "variant".
#pragma once

#include <optional>
#include <span>
#include <string>

#include "ops/op.hpp"

namespace wavetune::detail {

template <typename Own>
struct Parameter {
  const char* name;
  int Own::* member;
  int least;
  int most;
  int multiple;
};

/// A parameter that the config lacks keeps its value, so that a table outlives the coming of a new
/// one. Throws InputError for a value out of range, for a parameter that is not known, and if the
/// tile or the stages are missing.
template <typename Own>
Own read_parameters(std::span<const Parameter<Own>> parameters, const Config& config, Own variant) {
  std::size_t known = 0;
  for (const Parameter<Own>& parameter : parameters) {
    const std::string_view name = parameter.name;
    if (config.find(name) == nullptr && !name.starts_with("block_") && name != "num_stages")
      continue;
    const std::int64_t value = config.at(name);
    ++known;
    if (value < parameter.least || value > parameter.most || value % parameter.multiple != 0) {
      reject("{} takes {} from {} to {} in steps of {}, not {}", Own::kTitle, parameter.name,
             parameter.least, parameter.most, parameter.multiple, value);
    }
    variant.*parameter.member = static_cast<int>(value);
  }
  if (config.entries().size() != known) {
    reject("the config [{}] has parameters that {} does not", to_string(config), Own::kTitle);
  }
  return variant;
}

template <typename Own>
Config write_parameters(std::span<const Parameter<Own>> parameters, const Own& variant) {
  Config config;
  for (const Parameter<Own>& parameter : parameters) {
    config.set(parameter.name, variant.*parameter.member);
  }
  return config;
}

template <typename Variants>
std::vector<Config> configs_of(const Variants& variants) {
  std::vector<Config> configs;
  for (const auto& variant : variants) configs.push_back(variant.config());
  return configs;
}

/// Whether `resident` blocks of this size can share an SM.
inline bool shares_an_sm(const Device& device, int shared_bytes, int resident) {
  const int reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
  return (shared_bytes + reserved) * resident <= device.shared_bytes_per_sm;
}

/// Empty if a block can have this much.
inline std::string shared_memory_obstacle(const Device& device, int shared_bytes) {
  if (shared_bytes <= device.shared_bytes_per_block) return {};
  return fmt::format("it needs {} bytes of shared memory, and a block has {}", shared_bytes,
                     device.shared_bytes_per_block);
}

/// Empty if a product's tile, with these parameters, can be built in the layout's type.
template <typename Layout>
std::string product_obstacle(const Layout& layout, const Device& device, int most_registers) {
  if (layout.block_k % layout.box_k() != 0) return "in FP8, block_k must be a multiple of 128";
  if (layout.fp8 && layout.ping_pong != 0) return "FP8 excludes ping_pong";
  if (layout.accumulator_registers() > most_registers)
    return "the tile's sums do not fit in registers";
  return shared_memory_obstacle(device, layout.shared_bytes());
}

/// The variant with the most stages from `fewest` to `most` that let `resident` blocks share an SM;
/// nothing if there is none, or if it cannot be built.
template <typename Own>
std::optional<Own> deepest(Own variant, const Device& device, int resident, int fewest, int most) {
  for (variant.num_stages = most; variant.num_stages >= fewest; --variant.num_stages) {
    if (shares_an_sm(device, variant.layout(device).shared_bytes(), resident)) {
      return variant.obstacle(device).empty() ? std::optional(variant) : std::nullopt;
    }
  }
  return std::nullopt;
}

/// `program` with the variant's parameters, type and block size. Throws InputError if the variant
/// cannot be built for the device.
template <typename Own>
Program configured(Program program, const Own& variant, const Device& device, DataType type) {
  const Config config = variant.config();
  if (const std::string reason = variant.obstacle(device); !reason.empty()) {
    reject("{} cannot run [{}]: {}", Own::kTitle, to_string(config), reason);
  }
  program.defines = defines_for(config);
  program.defines["ELEMENT"] = type_name(type);
  program.threads = variant.layout(device).threads();
  program.shared_bytes = variant.layout(device).shared_bytes();
  return program;
}

/// Whether a product may start under the kernel before it. Blocks that can share an SM would crowd
/// onto the first SMs to come free, and leave the rest idle.
inline bool fills_an_sm(const Program& program, const Device& device) {
  return !shares_an_sm(device, program.shared_bytes, 2);
}

}  // namespace wavetune::detail
