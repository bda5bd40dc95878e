// Between a Config and the struct that holds one config of a built-in kernel, its "variant".
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/device.hpp"
#include "base/fail.hpp"
#include "cuda/memory.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

template <typename Variant>
struct Parameter {
  const char* name;
  int Variant::* member;
  int least;
  int most;
  int multiple;
};

/// Throws InputError unless the config has exactly these parameters, each within its range.
template <typename Variant>
Variant read_parameters(std::span<const Parameter<Variant>> parameters, const Config& config,
                        Variant variant) {
  for (const Parameter<Variant>& parameter : parameters) {
    const std::int64_t value = config.at(parameter.name);
    if (value < parameter.least || value > parameter.most || value % parameter.multiple != 0) {
      reject("{} takes {} from {} to {} in steps of {}, not {}", Variant::kTitle, parameter.name,
             parameter.least, parameter.most, parameter.multiple, value);
    }
    variant.*parameter.member = static_cast<int>(value);
  }
  if (config.entries().size() != parameters.size()) {
    reject("the config [{}] has parameters that {} does not", to_string(config), Variant::kTitle);
  }
  return variant;
}

template <typename Variant>
Config write_parameters(std::span<const Parameter<Variant>> parameters, const Variant& variant) {
  Config config;
  for (const Parameter<Variant>& parameter : parameters) {
    config.set(parameter.name, variant.*parameter.member);
  }
  return config;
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

/// The variant with the most stages from `fewest` to `most` that let `resident` blocks share an SM;
/// nothing if there is none, or if it cannot be built.
template <typename Variant>
std::optional<Variant> deepest(Variant variant, const Device& device, int resident, int fewest,
                               int most) {
  for (variant.num_stages = most; variant.num_stages >= fewest; --variant.num_stages) {
    if (shares_an_sm(device, variant.layout(device).shared_bytes(), resident)) {
      return variant.obstacle(device).empty() ? std::optional(variant) : std::nullopt;
    }
  }
  return std::nullopt;
}

/// `program` with the variant's parameters, type and block size. Throws InputError if the variant
/// cannot be built for the device.
template <typename Variant>
Program configured(Program program, const Variant& variant, const Device& device, DataType type) {
  const Config config = variant.config();
  if (const std::string reason = variant.obstacle(device); !reason.empty()) {
    reject("{} cannot run [{}]: {}", Variant::kTitle, to_string(config), reason);
  }
  program.defines = defines_for(config);
  program.defines["ELEMENT"] = type_name(type);
  program.threads = variant.layout(device).threads();
  program.shared_bytes = variant.layout(device).shared_bytes();
  return program;
}

}  // namespace wavetune::detail
