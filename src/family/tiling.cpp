#include "family/tiling.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "family/expression.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kLargestTile = 1 << 20;

std::int64_t tile_parameter(const Config& config, std::string_view name, bool required) {
  const std::int64_t value = required ? config.at(name) : config.value_or(name, 1);
  if (value < 1 || value > kLargestTile) {
    reject("{} must be from 1 to {}, not {}, in [{}]", name, kLargestTile, value,
           to_string(config));
  }
  return value;
}

}  // namespace

Tiling::Tiling(const Family& family, const Config& config) {
  auto data = std::make_shared<Data>();
  core::Tile& tile = data->tile;
  if (family.kind == Family::Kind::custom) {
    const auto formula = [&](std::size_t i, const std::string& text) {
      data->formulas.at(i) = Expression(text).bind(family.dimensions, config);
      return core::Formula{data->formulas.at(i).data(), data->formulas.at(i).size()};
    };
    tile.blocks = formula(0, family.blocks);
    tile.loops = formula(1, family.loops);
    tile.bytes = formula(2, family.bytes);
  } else {
    tile.m = tile_parameter(config, "block_m", true);
    tile.n = tile_parameter(config, "block_n", true);
    tile.split_k = tile_parameter(config, "split_k", false);
    if (family.kind == Family::Kind::attention) {
      tile.pack_heads = std::min(tile_parameter(config, "pack_heads", false), tile.m);
    } else {
      tile.k = tile_parameter(config, "block_k", true);
      tile.cluster_m = tile_parameter(config, "cluster_m", false);
      tile.cluster_n = tile_parameter(config, "cluster_n", false);
    }
  }
  data_ = std::move(data);
}

std::vector<Tiling> tilings(const Family& family, std::span<const Config> configs) {
  std::vector<Tiling> all;
  all.reserve(configs.size());
  for (const Config& config : configs) all.emplace_back(family, config);
  return all;
}

Config macro_of(const Family& family, const Config& config) {
  std::vector<std::string> names{"block_m", "block_n", "block_k", "split_k"};
  if (family.kind == Family::Kind::attention) names[2] = "pack_heads";
  if (family.kind == Family::Kind::custom) {
    names = Expression(family.blocks).names();
    const Expression loops(family.loops);
    names.insert(names.end(), loops.names().begin(), loops.names().end());
  }
  Config macro;
  for (const std::string& name : names) {
    if (const Config::Value* value = config.find(name)) macro.set(name, *value);
  }
  return macro;
}

std::vector<std::vector<std::size_t>> group_by_macro(const Family& family,
                                                     std::span<const Config> configs) {
  std::vector<std::vector<std::size_t>> groups;
  std::map<std::string, std::size_t> group_of;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    const auto [entry, is_new] =
        group_of.emplace(to_string(macro_of(family, configs[i])), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(i);
  }
  return groups;
}

core::Extent extent_of(const Family& family, const Tiling& tiling, ShapeView shape) {
  const core::Extent extent = with_core_shape(
      family.kind, shape, [&](const auto& plain) { return core::extent(tiling.tile(), plain); });
  if (extent.blocks < 0 || extent.loops < 0) reject_undefined(family, shape);
  return extent;
}

std::int64_t key_of(const Family& family, ShapeView shape) {
  return with_core_shape(family.kind, shape, [](const auto& plain) { return plain.key(); });
}

void reject_undefined(const Family& family, ShapeView shape) {
  reject("for {}, an expression of the family is negative, overflows or divides by zero",
         describe_shape(family, shape));
}

}  // namespace wavetune::detail
