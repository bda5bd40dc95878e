#include "family/shapes.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/expression.hpp"
#include "family/tiling.hpp"

namespace wavetune::detail {
namespace {

using Kind = Family::Kind;

constexpr std::array<std::string_view, 4> kNames{"gemm", "grouped_gemm", "attention", "custom"};

void require_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least) reject("{} must be at least {}, not {}", name, least, value);
}

void validate_grouped(ShapeView shape) {
  validate_expert_count(std::max<std::int64_t>(std::ssize(shape) - 2, 0));
  std::int64_t total = 0;
  for (const std::int64_t rows : shape.first(shape.size() - 2)) {
    require_at_least("rows", rows, 0);
    if (rows > core::kMostRows - total) reject("the experts' rows add up to more than 2^30");
    total += rows;
  }
  require_at_least("n", shape[shape.size() - 2], 1);
  require_at_least("k", shape.back(), 1);
}

void validate_attention(const Family& family, ShapeView shape) {
  constexpr std::array<std::int64_t, 7> kLeast{0, 1, 1, 0, 0, 1, 0};
  for (std::size_t i = 0; i < kLeast.size(); ++i) {
    require_at_least(family.dimensions[i].name, shape[i], kLeast[i]);
  }
  if (shape[1] % shape[2] != 0) {
    reject("heads ({}) must be a multiple of kv_heads ({})", shape[1], shape[2]);
  }
  if (shape[6] > 1) reject("causal must be 0 or 1, not {}", shape[6]);
  if (shape[6] == 1 && shape[3] > shape[4]) {
    reject("under a causal mask q_len ({}) cannot exceed kv_len ({})", shape[3], shape[4]);
  }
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

std::string_view family_name(Kind kind) { return kNames.at(static_cast<std::size_t>(kind)); }

Kind family_kind(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    reject("unknown family {}; choose from gemm, grouped_gemm, attention, custom", quote(name));
  }
  return static_cast<Kind>(found - kNames.begin());
}

Family built_in_family(Kind kind) {
  if (kind == Kind::gemm) return Family::gemm();
  return kind == Kind::grouped_gemm ? Family::grouped_gemm() : Family::attention();
}

void validate_family(const Family& family) {
  if (family.kind == Kind::custom) {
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

void validate_expert_count(std::int64_t experts) {
  if (experts < 1 || experts > static_cast<std::int64_t>(core::kMostExperts)) {
    reject("a grouped_gemm shape needs 1 to {} experts, not {}", core::kMostExperts, experts);
  }
}

void validate_shape(const Family& family, ShapeView shape) {
  if (family.kind == Kind::grouped_gemm) {
    validate_grouped(shape);
  } else if (shape.size() != family.dimensions.size()) {
    reject("a {} shape has {} numbers ({}), not {}", family_name(family.kind),
           family.dimensions.size(), join(shape_columns(family), ", "), shape.size());
  } else if (family.kind == Kind::attention) {
    validate_attention(family, shape);
  } else {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      require_at_least(family.dimensions[i].name, shape[i],
                       family.kind == Kind::gemm && i > 0 ? 1 : 0);
    }
  }
  if (!with_core_shape(family.kind, shape, [](const auto& plain) { return plain.valid(); })) {
    reject("{} is too large: it has more than {:g} multiply-adds", describe_shape(family, shape),
           core::kLargestSize);
  }
}

std::vector<std::string> shape_columns(const Family& family) {
  if (family.kind == Kind::grouped_gemm) return {std::string(kGroupRows), "n", "k"};
  std::vector<std::string> names;
  names.reserve(family.dimensions.size());
  for (const Dimension& dimension : family.dimensions) names.push_back(dimension.name);
  return names;
}

std::vector<std::string> shape_cells(const Family& family, ShapeView shape) {
  std::vector<std::string> cells;
  for (const std::int64_t value : shape) cells.push_back(std::to_string(value));
  if (family.kind != Kind::grouped_gemm) return cells;
  const std::size_t experts = cells.size() - 2;
  return {join(std::span(cells).first(experts), " "), cells[experts], cells[experts + 1]};
}

std::string describe_shape(const Family& family, ShapeView shape) {
  const Shape values = coordinates(family, shape);
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < values.size(); ++i) {
    parts.push_back(fmt::format("{}={}", family.dimensions[i].name, values[i]));
  }
  return join(parts, " ");
}

Shape coordinates(const Family& family, ShapeView shape) {
  if (family.kind != Kind::grouped_gemm) return {shape.begin(), shape.end()};
  const ShapeView rows = shape.first(shape.size() - 2);
  return {std::ssize(rows), std::reduce(rows.begin(), rows.end()), shape[rows.size()],
          shape.back()};
}

Family spanning(Family family, std::span<const Shape> shapes) {
  for (std::size_t s = 0; s < shapes.size(); ++s) {
    const Shape values = coordinates(family, shapes[s]);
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
