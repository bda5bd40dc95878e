// What sorts shapes into the classes of a table.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wavetune::detail::core {

/// A test of one dimension of a shape.
struct Condition {
  enum Test { kMultipleOf, kAtMost };

  std::size_t dimension;
  Test test;
  std::int64_t value;

  [[nodiscard]] constexpr bool holds(const std::int64_t* point) const {
    return test == kAtMost ? point[dimension] <= value : point[dimension] % value == 0;
  }
};

}  // namespace wavetune::detail::core
