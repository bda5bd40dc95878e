// Between a family's public types and the plain ones of select/core.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "family/core/mapping.hpp"
#include "family/shapes.hpp"
#include "wavetune/config.hpp"

namespace wavetune::detail {

/// A config's tile, and the formulas that it points to. Copies share them, so `tile()` keeps its
/// address for as long as any copy lives.
class Tiling {
 public:
  /// Throws InputError if the config lacks a parameter that the family needs, or has a bad one.
  Tiling(const Family& family, const Config& config);

  [[nodiscard]] const core::Tile& tile() const { return data_->tile; }

 private:
  struct Data {
    core::Tile tile;
    std::array<std::vector<core::Instruction>, 3> formulas;
  };
  std::shared_ptr<const Data> data_;
};

std::vector<Tiling> tilings(const Family& family, std::span<const Config> configs);

/// The macro parameters of a config: those that set G and L.
Config macro_of(const Family& family, const Config& config);

/// Indices into `configs`, grouped by macro config in order of first appearance.
std::vector<std::vector<std::size_t>> group_by_macro(const Family& family,
                                                     std::span<const Config> configs);

/// Calls `action` with the shape in its family's core type. The shape must have passed
/// `validate_shape`. Does not allocate.
template <typename Action>
auto with_core_shape(Family::Kind kind, ShapeView shape, const Action& action) {
  if (kind == Family::Kind::gemm) return action(core::Gemm{shape[0], shape[1], shape[2]});
  if (kind == Family::Kind::custom) return action(core::Custom{shape.data(), shape.size()});
  if (kind == Family::Kind::attention) {
    return action(
        core::Attention{shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6]});
  }
  const std::size_t experts = shape.size() - 2;
  std::array<std::int32_t, core::kMostExperts> rows;
  for (std::size_t i = 0; i < experts; ++i) rows[i] = static_cast<std::int32_t>(shape[i]);
  return action(core::Grouped::of_rows(rows.data(), experts, shape[experts], shape[experts + 1]));
}

/// G and L. Throws InputError if a custom family's formula has no value for the shape.
core::Extent extent_of(const Family& family, const Tiling& tiling, ShapeView shape);

/// The shape's `key()`: see family/core/shapes.hpp.
std::int64_t key_of(const Family& family, ShapeView shape);

[[noreturn]] void reject_undefined(const Family& family, ShapeView shape);

}  // namespace wavetune::detail
