#include "family/core_shape.hpp"

#include <algorithm>
#include <numeric>

#include "family/shapes.hpp"

namespace wavetune::detail {

CoreShape::CoreShape(const Family& family, ShapeView shape) {
  const ShapeView list = list_of(family, shape);
  if (!list.empty()) {
    std::ranges::copy(list, list_room_.begin());
    point_room_ = {std::ssize(list), std::reduce(list.begin(), list.end())};
    std::ranges::copy(shape.subspan(list.size()), point_room_.begin() + 2);
    shape = {point_room_.data(), family.dimensions.size()};
  }
  map(descriptor_of(family), shape, {list_room_.data(), list.size()});
}

void CoreShape::map(const FamilyDescriptor& descriptor, PointView point,
                    std::span<const std::int32_t> list) {
  point_ = point;
  std::array<std::int64_t, kMostDimensions> mapped;
  for (std::size_t i = 0; i < descriptor.mapped_formulas.size(); ++i) {
    const std::vector<core::Instruction>& formula = descriptor.mapped_formulas[i];
    mapped[i] = core::evaluate(formula.data(), formula.size(), point.data());
  }
  const std::int64_t* x = descriptor.mapped_formulas.empty() ? point.data() : mapped.data();
  if (descriptor.mapping == Mapping::gemm) {
    value_ = core::Gemm{x[0], x[1], x[2]};
  } else if (descriptor.mapping == Mapping::grouped) {
    value_ = list.empty() ? core::Grouped::of_total(x[1], x[0], x[2], x[3], list_room_.data())
                          : core::Grouped::of_rows(list.data(), list.size(), x[2], x[3]);
  } else if (descriptor.mapping == Mapping::attention) {
    value_ = core::Attention{x[0], x[1], x[2], x[3], x[4], x[5], x[6]};
  } else {
    value_ = core::Custom{point.data(), point.size()};
  }
}

}  // namespace wavetune::detail
