// Families and their shapes: names, columns, and what makes them valid.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wavetune/family.hpp"

namespace wavetune::detail {

using ShapeView = std::span<const std::int64_t>;

/// The column of grouped_gemm that holds a list.
constexpr std::string_view kGroupRows = "group_rows";
constexpr std::size_t kMostDimensions = 16;

std::string_view family_name(Family::Kind kind);
/// Throws InputError, with the names that there are, for any other name.
Family::Kind family_kind(std::string_view name);
/// Not for Kind::custom.
Family built_in_family(Family::Kind kind);

/// These throw InputError.
void validate_family(const Family& family);
void validate_expert_count(std::int64_t experts);
void validate_shape(const Family& family, ShapeView shape);

/// The columns that hold a shape in a file, and a shape's cells under them.
std::vector<std::string> shape_columns(const Family& family);
std::vector<std::string> shape_cells(const Family& family, ShapeView shape);
/// "m=4 n=5120 k=2048".
std::string describe_shape(const Family& family, ShapeView shape);

/// The shape's value in each of the family's dimensions.
Shape coordinates(const Family& family, ShapeView shape);

/// The family with each dimension's range and multiple set to those of `shapes`.
Family spanning(Family family, std::span<const Shape> shapes);

}  // namespace wavetune::detail
