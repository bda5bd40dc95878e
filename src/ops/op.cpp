#include "ops/op.hpp"

#include <fmt/ranges.h>

#include <map>

#include "family/shapes.hpp"
#include "ops/tables.hpp"

namespace wavetune::detail {
namespace {

std::map<std::string, Op, std::less<>>& registry() {
  // Never destroyed, as an op may run until the process ends.
  static auto* const kAll = new std::map<std::string, Op, std::less<>>;
  return *kAll;
}

}  // namespace

std::vector<Config> Op::trait_values(bool tables_only) const {
  std::vector<Config> all(1);
  for (const Trait& trait : traits) {
    for (const Config& before : std::exchange(all, {})) {
      for (const std::int64_t value : trait.values) {
        all.emplace_back(before).set(trait.name, value);
        if (tables_only && !trait.own_table) break;
      }
    }
  }
  return all;
}

Target Op::target(const Device& device, const Config& given) const {
  Target target{device, types.front(), {}};
  for (std::size_t i = 0; i < traits.size(); ++i) {
    const Trait& trait = traits[i];
    target.traits.set(trait.name,
                      trait.values[trait_index(i, given.value_or(trait.name, trait.values[0]))]);
  }
  return target;
}

std::size_t Op::type_index(DataType type) const {
  const auto found = std::ranges::find(types, type);
  if (found != types.end()) return found - types.begin();
  std::vector<std::string_view> names;
  for (const DataType taken : types) names.push_back(type_name(taken));
  reject("{} takes {}, not {}", title, fmt::join(names, " or "), type_name(type));
}

std::size_t Op::trait_index(std::size_t trait, std::int64_t value) const {
  const std::vector<std::int64_t>& values = traits[trait].values;
  const auto found = std::ranges::find(values, value);
  if (found != values.end()) return found - values.begin();
  std::vector<std::int64_t> sorted = values;
  std::ranges::sort(sorted);
  reject("{} must be {}, not {}", traits[trait].name, fmt::join(sorted, " or "), value);
}

CudaKernel Op::tunable(const Target& target) const {
  require_hopper(target.device);
  CudaKernel kernel = harness(target);
  kernel.name = "wavetune_" + name;
  kernel.family = family(target.traits);
  kernel.configs = space(target);
  kernel.program = [=, this](const Config& config) {
    return variant(config, target.traits).program(target);
  };
  return kernel;
}

Config Op::default_config(const Target& target, const Shape& shape) const {
  const DefaultRule rule = default_rule(target);
  return rule.configs[rule.pick(point_of(family(target.traits), shape))];
}

std::vector<Program> Op::programs(const Target& target, std::span<const Config> configs) const {
  std::vector<Program> all;
  for (const DataType type : types) {
    for (const Config& values : trait_values()) {
      const Target served{target.device, type, values};
      if (table_name(*this, served) != table_name(*this, target)) continue;
      for (const Config& config : configs) all.push_back(variant(config, values).program(served));
    }
  }
  for (const DataType type : types) std::ranges::move(helpers(type), std::back_inserter(all));
  return all;
}

const Op& register_op(const Op& op) {
  const auto [entry, is_new] = registry().try_emplace(op.name, op);
  if (!is_new) fail("there are two ops called {}", op.name);
  return entry->second;
}

std::vector<const Op*> all_ops(bool tuned_only) {
  std::vector<const Op*> ops;
  for (const auto& [name, op] : registry()) {
    if (!tuned_only || op.family != nullptr) ops.push_back(&op);
  }
  return ops;
}

const Op* find_op(std::string_view name) {
  const auto entry = registry().find(name);
  return entry == registry().end() ? nullptr : &entry->second;
}

void require_hopper(const Device& device) {
  if (device.architecture != "sm_90") {
    fail("the built-in kernels need a Hopper GPU (sm_90, such as an H100 or H200); {} is {}",
         device.name, device.architecture);
  }
}

}  // namespace wavetune::detail
