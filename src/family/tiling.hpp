// A config in the form that the model reads.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "family/core_shape.hpp"
#include "family/shapes.hpp"
#include "wavetune/config.hpp"

namespace wavetune::detail {

/// Whether the config has any of the family's required tile parameters. It then needs them all.
bool has_tile(const Family& family, const Config& config);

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

/// G and L. Throws InputError if a custom family's formula has no value for the shape.
core::Extent extent_of(const Family& family, const Tiling& tiling, ShapeView shape);

[[noreturn]] void reject_undefined(const Family& family, PointView point);

}  // namespace wavetune::detail
