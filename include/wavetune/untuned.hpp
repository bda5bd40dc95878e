#pragma once

namespace wavetune {

namespace detail {
class Runner;
}

/// Tells a built-in kernel to pick by its default rule, whatever tables there are.
struct Untuned {
  explicit Untuned() = default;
};

}  // namespace wavetune
