#include "family/shapes.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/core_shape.hpp"
#include "family/expression.hpp"

namespace wavetune::detail {
namespace {

void require_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least) reject("{} must be at least {}, not {}", name, least, value);
}

void validate_list_length(const Family& family, std::int64_t length) {
  if (length < 1 || length > static_cast<std::int64_t>(core::kMostExperts)) {
    reject("a {} shape needs 1 to {} {}, not {}", family_name(family.kind), core::kMostExperts,
           family.dimensions[0].name, length);
  }
}

void validate_list_total(const Family& family, std::int64_t total) {
  if (total > core::kMostRows) reject("the {} add up to more than 2^30", family.dimensions[1].name);
}

void validate_custom(const Family& family) {
  if (family.dimensions.empty() || family.dimensions.size() > kMostDimensions) {
    reject("a custom family needs 1 to {} dimensions, not {}", kMostDimensions,
           family.dimensions.size());
  }
  for (const Dimension& dimension : family.dimensions) {
    if (!is_identifier(dimension.name)) {
      reject("the dimension {} needs a name of letters, digits and _", quote(dimension.name));
    }
    if (std::ranges::count(family.dimensions, lower_case(dimension.name),
                           [](const Dimension& other) { return lower_case(other.name); }) > 1) {
      reject("there are two dimensions called {}", quote(dimension.name));
    }
  }
  if (trim(family.blocks).empty()) reject("a custom family needs an expression for its blocks");
  if (trim(family.loops).empty()) reject("a custom family needs an expression for its loops");
  for (const std::string* text : {&family.blocks, &family.loops, &family.bytes}) {
    static_cast<void>(Expression(*text));
  }
}

}  // namespace

void validate_family(const Family& family) {
  if (descriptor_of(family).dimensions.empty()) {
    validate_custom(family);
  } else if (!std::ranges::equal(family.dimensions, built_in_family(family.kind).dimensions, {},
                                 &Dimension::name, &Dimension::name)) {
    reject("the dimensions of {} cannot be renamed, reordered or left out",
           family_name(family.kind));
  }
  for (const Dimension& dimension : family.dimensions) {
    if (dimension.min < 0 || dimension.max < dimension.min || dimension.multiple < 1 ||
        dimension.max / dimension.multiple * dimension.multiple < dimension.min) {
      reject("the range {}..{} of {} must not be negative and must hold a multiple of {}",
             dimension.min, dimension.max, dimension.name, dimension.multiple);
    }
  }
}

void validate_shape(const Family& family, ShapeView shape) {
  if (descriptor_of(family).list_column.empty()) return validate_point(family, shape);
  const ShapeView list = list_of(family, shape);
  validate_list_length(family, std::ssize(list));
  for (const std::int64_t value : list) {
    require_at_least(family.dimensions[1].name, value, 0);
    validate_list_total(family, value);
  }
  validate_point(family, CoreShape::of_shape(family, shape).point());
}

void validate_point(const Family& family, PointView point) {
  const FamilyDescriptor& descriptor = descriptor_of(family);
  if (point.size() != family.dimensions.size()) {
    reject("a {} shape has {} numbers ({}), not {}", descriptor.name, family.dimensions.size(),
           fmt::join(shape_columns(family), ", "), point.size());
  }
  if (!descriptor.list_column.empty()) {
    validate_list_length(family, point[0]);
    validate_list_total(family, point[1]);
  }
  for (std::size_t i = 0; i < point.size(); ++i) {
    const DimensionRule& rule = descriptor.rule(i);
    const std::string& name = family.dimensions[i].name;
    require_at_least(name, point[i], rule.least);
    if (rule.role == Role::flag && point[i] > 1)
      reject("{} must be 0 or 1, not {}", name, point[i]);
  }
  descriptor.check(point);
  if (!CoreShape::of_point(family, point).valid()) {
    reject("{} is too large: it has more than {:g} multiply-adds", describe_point(family, point),
           core::kLargestSize);
  }
}

std::vector<ShapeColumn> columns_of(const Family& family) {
  const FamilyDescriptor& descriptor = descriptor_of(family);
  std::vector<ShapeColumn> columns;
  if (!descriptor.list_column.empty()) columns.push_back({descriptor.list_column, true});
  for (std::size_t i = 2 * columns.size(); i < family.dimensions.size(); ++i) {
    const DimensionRule& rule = descriptor.rule(i);
    columns.push_back({family.dimensions[i].name, false, rule.role == Role::flag, rule.fallback});
  }
  return columns;
}

std::vector<std::string> shape_columns(const Family& family) {
  std::vector<std::string> names;
  for (const ShapeColumn& column : columns_of(family)) names.push_back(column.name);
  return names;
}

std::vector<std::string> shape_cells(const Family& family, ShapeView shape) {
  const ShapeView list = list_of(family, shape);
  std::vector<std::string> cells;
  if (!list.empty()) cells.push_back(fmt::format("{}", fmt::join(list, " ")));
  for (const std::int64_t value : shape.subspan(list.size()))
    cells.push_back(std::to_string(value));
  return cells;
}

std::string describe_point(const Family& family, PointView point) {
  Config named;
  const std::size_t count = std::min(point.size(), family.dimensions.size());
  for (std::size_t i = 0; i < count; ++i) named.set(family.dimensions[i].name, point[i]);
  return to_string(named);
}

std::string describe_shape(const Family& family, ShapeView shape) {
  return describe_point(family, point_of(family, shape));
}

ShapeView list_of(const Family& family, ShapeView shape) {
  if (descriptor_of(family).list_column.empty()) return {};
  return shape.first(shape.size() - std::min(shape.size(), family.dimensions.size() - 2));
}

Point point_of(const Family& family, ShapeView shape) {
  const ShapeView list = list_of(family, shape);
  Point point;
  if (!list.empty()) point = {std::ssize(list), std::reduce(list.begin(), list.end())};
  point.insert(point.end(), shape.begin() + std::ssize(list), shape.end());
  return point;
}

Shape even_shape(const Family& family, PointView point) {
  if (descriptor_of(family).list_column.empty()) return {point.begin(), point.end()};
  Shape shape;
  for (std::int64_t i = 0; i < point[0]; ++i) shape.push_back((point[1] + i) / point[0]);
  shape.insert(shape.end(), point.begin() + 2, point.end());
  return shape;
}

Family spanning(Family family, std::span<const Shape> shapes) {
  for (std::size_t s = 0; s < shapes.size(); ++s) {
    const Shape values = point_of(family, shapes[s]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      Dimension& dimension = family.dimensions[i];
      dimension.min = s == 0 ? values[i] : std::min(dimension.min, values[i]);
      dimension.max = s == 0 ? values[i] : std::max(dimension.max, values[i]);
      dimension.multiple = std::gcd(s == 0 ? 0 : dimension.multiple, values[i]);
    }
  }
  for (Dimension& dimension : family.dimensions) {
    dimension.multiple = std::max<std::int64_t>(dimension.multiple, 1);
  }
  return family;
}

}  // namespace wavetune::detail
