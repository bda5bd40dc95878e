#include "family/tiling.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "family/expression.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kLargestTile = 1 << 20;
/// For a config with no tile. The waves are then a guess, but work and bytes still count.
constexpr std::int64_t kNominalSide = 128;
constexpr std::int64_t kNominalDepth = 64;

std::int64_t tile_parameter(const Config& config, std::string_view name, bool required) {
  const std::int64_t value = required ? config.at(name) : config.value_or(name, 1);
  if (value < 1 || value > kLargestTile) {
    reject("{} must be from 1 to {}, not {}, in [{}]", name, kLargestTile, value,
           to_string(config));
  }
  return value;
}

}  // namespace

bool has_tile(const Family& family, const Config& config) {
  return std::ranges::any_of(descriptor_of(family).tile, [&](const TileParameter& parameter) {
    return parameter.required && config.find(parameter.name) != nullptr;
  });
}

Tiling::Tiling(const Family& family, const Config& config) {
  auto data = std::make_shared<Data>();
  core::Tile& tile = data->tile;
  const FamilyDescriptor& descriptor = descriptor_of(family);
  if (descriptor.mapping == Mapping::formulas) {
    const auto formula = [&](std::size_t i, const std::string& text) {
      data->formulas.at(i) = Expression(text).bind(family.dimensions, config);
      return core::Formula{data->formulas.at(i).data(), data->formulas.at(i).size()};
    };
    tile.blocks = formula(0, family.blocks);
    tile.loops = formula(1, family.loops);
    tile.bytes = formula(2, family.bytes);
  }
  const bool tiled = has_tile(family, config);
  for (const TileParameter& parameter : descriptor.tile) {
    const std::int64_t nominal = parameter.member == &core::Tile::k ? kNominalDepth : kNominalSide;
    tile.*parameter.member = parameter.required && !tiled
                                 ? nominal
                                 : tile_parameter(config, parameter.name, parameter.required);
  }
  tile.pack_heads = std::min(tile.pack_heads, tile.m);
  data_ = std::move(data);
}

std::vector<Tiling> tilings(const Family& family, std::span<const Config> configs) {
  std::vector<Tiling> all;
  all.reserve(configs.size());
  for (const Config& config : configs) all.emplace_back(family, config);
  return all;
}

Config macro_of(const Family& family, const Config& config) {
  Config macro;
  const auto take = [&](std::string_view name) {
    if (const Config::Value* value = config.find(name)) macro.set(name, *value);
  };
  for (const TileParameter& parameter : descriptor_of(family).tile) {
    if (parameter.macro) take(parameter.name);
  }
  for (const Expression& formula : {Expression(family.blocks), Expression(family.loops)}) {
    std::ranges::for_each(formula.names(), take);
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
  const auto core_shape = CoreShape::of_shape(family, shape);
  const core::Extent extent =
      core_shape.visit([&](const auto& plain) { return core::extent(tiling.tile(), plain); });
  if (extent.blocks < 0 || extent.loops < 0) reject_undefined(family, core_shape.point());
  return extent;
}

void reject_undefined(const Family& family, PointView point) {
  reject("for {}, an expression of the family is negative, overflows or divides by zero",
         describe_point(family, point));
}

}  // namespace wavetune::detail
