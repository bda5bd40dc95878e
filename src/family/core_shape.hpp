// A shape in the form that the model reads: one of the types of core/shapes.hpp.
#pragma once

#include <array>
#include <variant>

#include "family/descriptor.hpp"

namespace wavetune::detail {

/// Does not allocate, and may point into the numbers that it was made from.
class CoreShape {
 public:
  /// The shape must have passed `validate_shape`.
  static CoreShape of_shape(const Family& family, ShapeView shape) { return {family, shape}; }
  /// Without the `list`, its total is taken to be shared out with a mild skew.
  static CoreShape of_point(const Family& family, PointView point,
                            std::span<const std::int32_t> list = {}) {
    return {descriptor_of(family), point, list};
  }

  CoreShape(const CoreShape&) = delete;
  CoreShape& operator=(const CoreShape&) = delete;

  template <typename Action>
  decltype(auto) visit(const Action& action) const {
    return std::visit(action, value_);
  }
  [[nodiscard]] bool valid() const {
    return visit([](const auto& plain) { return plain.valid(); });
  }
  [[nodiscard]] std::int64_t key() const {
    return visit([](const auto& plain) { return plain.key(); });
  }
  /// In the family's own dimensions.
  [[nodiscard]] PointView point() const { return point_; }

 private:
  CoreShape(const Family& family, ShapeView shape);
  CoreShape(const FamilyDescriptor& descriptor, PointView point,
            std::span<const std::int32_t> list) {
    map(descriptor, point, list);
  }
  void map(const FamilyDescriptor& descriptor, PointView point, std::span<const std::int32_t> list);

  std::variant<core::Gemm, core::Grouped, core::Attention, core::Custom> value_;
  PointView point_;
  // Room for what is not given in the form that is needed.
  std::array<std::int64_t, kMostDimensions> point_room_;
  std::array<std::int32_t, core::kMostExperts> list_room_;
};

}  // namespace wavetune::detail
