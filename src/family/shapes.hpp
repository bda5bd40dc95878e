// A family's shapes: their columns, their points, and what makes them valid.
#pragma once

#include "family/descriptor.hpp"

namespace wavetune::detail {

/// These throw InputError.
void validate_family(const Family& family);
void validate_shape(const Family& family, ShapeView shape);
void validate_point(const Family& family, PointView point);

/// A part of a shape as a file, a command or a call gives it.
struct ShapeColumn {
  std::string name;
  bool is_list = false;
  bool is_flag = false;
  /// If it may be left out.
  std::optional<std::int64_t> fallback;
};

std::vector<ShapeColumn> columns_of(const Family& family);
/// The columns' names, and a shape's cells under them.
std::vector<std::string> shape_columns(const Family& family);
std::vector<std::string> shape_cells(const Family& family, ShapeView shape);
/// "m=4 n=5120 k=2048", without any values that follow the dimensions.
std::string describe_point(const Family& family, PointView point);
std::string describe_shape(const Family& family, ShapeView shape);

/// The list at the start of a shape; empty if the family has none.
ShapeView list_of(const Family& family, ShapeView shape);
Point point_of(const Family& family, ShapeView shape);
/// The reverse, with a list's total shared out evenly.
Shape even_shape(const Family& family, PointView point);

/// The family with each dimension's range and multiple set to those of `shapes`.
Family spanning(Family family, std::span<const Shape> shapes);

}  // namespace wavetune::detail
