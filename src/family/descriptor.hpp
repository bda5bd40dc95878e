// All that is particular to one family. Other code asks its descriptor; see docs/extending.md.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "family/core/mapping.hpp"
#include "wavetune/family.hpp"

namespace wavetune::detail {

/// A shape's numbers. A shape may start with a list, such as the rows of each expert.
using ShapeView = std::span<const std::int64_t>;
/// One number for each dimension: the shape itself, with a list reduced to its length and total.
using Point = Shape;
using PointView = ShapeView;

constexpr std::size_t kMostDimensions = 16;

/// In elements. Compilers tell no greater alignment apart.
constexpr std::int64_t kFullAlignment = 16;

enum class Role {
  /// Changes from call to call in a served model, as tokens do.
  load,
  /// Fixed by the model, as heads are.
  count,
  /// Fixed by the model, and runs along memory, so that its alignment matters.
  width,
  /// Compiled into a kernel.
  compiled,
  /// Compiled in, and 0 or 1. A file may say true or false.
  flag,
};

struct DimensionRule {
  /// Its name, and the range that is profiled unless the user gives another.
  Dimension range;
  Role role = Role::load;
  /// The least valid value.
  std::int64_t least = 0;
  /// What a shape or a table that lacks the dimension means. Only the last dimensions may have one.
  std::optional<std::int64_t> fallback;
};

/// How the model turns a shape into blocks and loop iterations: the types of core/shapes.hpp.
enum class Mapping { gemm, grouped, attention, formulas };

/// A parameter of a config that the mapping reads.
struct TileParameter {
  std::string_view name;
  std::int64_t core::Tile::* member;
  /// A config has all of these or none. Any other is 1 where a config lacks it.
  bool required = false;
  /// Whether it is one of the paper's macro parameters, which set G and L.
  bool macro = true;
};

struct FamilyDescriptor {
  std::string name;
  /// Empty if the user gives them, and the formulas too.
  std::vector<DimensionRule> dimensions;
  /// If shapes start with a list: its column. The first two dimensions are its length and total.
  std::string list_column;

  Mapping mapping = Mapping::formulas;
  std::vector<TileParameter> tile;
  /// The mapping's own dimensions as expressions over the family's; empty if they are the same.
  std::vector<std::string> mapped_dimensions;
  /// For Mapping::formulas, as in Family.
  std::string blocks;
  std::string loops;
  std::string bytes;

  /// Throws InputError if the dimensions do not go together; `mend` makes them go together.
  void (*check)(PointView) = [](PointView) {};
  void (*mend)(Point&) = [](Point&) {};
  /// Two dimensions that are often equal in use, which independent draws would never be.
  std::optional<std::pair<std::size_t, std::size_t>> often_equal;

  /// The values of L at which the paper's model keeps a micro config.
  std::vector<double> loop_anchors{8, 32, 64, 128};
  /// For a report's staircase: the mapping run backwards, to the shape with rows x columns tiles of
  /// `depth` steps if there is one.
  std::optional<Shape> (*shape_of_grid)(const Family&, const core::Tile&, std::int64_t rows,
                                        std::int64_t columns, std::int64_t depth) = nullptr;
  /// The dimensions that a report varies.
  std::pair<std::size_t, std::size_t> plotted{0, 1};

  /// `mapped_dimensions`, parsed by `register_family`.
  std::vector<std::vector<core::Instruction>> mapped_formulas;

  /// A dimension that the user gave is a load, and may be 0.
  [[nodiscard]] const DimensionRule& rule(std::size_t dimension) const {
    static const DimensionRule kUsers;
    return dimensions.empty() ? kUsers : dimensions.at(dimension);
  }
};

/// Call it from the initialiser of a constant. The kind may differ from build to build, so files
/// hold the name.
Family::Kind register_family(FamilyDescriptor descriptor);

const FamilyDescriptor& descriptor_of(Family::Kind kind);
inline const FamilyDescriptor& descriptor_of(const Family& family) {
  return descriptor_of(family.kind);
}

/// The families that have dimensions of their own: all but `custom`.
std::vector<Family::Kind> built_in_families();
/// With its usual ranges.
Family built_in_family(Family::Kind kind);

inline std::string_view family_name(Family::Kind kind) { return descriptor_of(kind).name; }
/// Throws InputError, with the names that there are, for any other name.
Family::Kind family_kind(std::string_view name);

// The families that Family::Kind names.
FamilyDescriptor gemm_descriptor();
FamilyDescriptor grouped_gemm_descriptor();
FamilyDescriptor attention_descriptor();

}  // namespace wavetune::detail
