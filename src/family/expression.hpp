// The integer expressions of a custom family.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "family/core/formula.hpp"
#include "wavetune/config.hpp"
#include "wavetune/family.hpp"

namespace wavetune::detail {

class Expression {
 public:
  /// Throws InputError, with the position, for bad syntax. Empty text is the constant 0.
  explicit Expression(std::string_view text);

  /// The formula for one config, whose variables are the dimensions. Throws InputError for a name
  /// that is neither a dimension nor an integer parameter.
  [[nodiscard]] std::vector<core::Instruction> bind(std::span<const Dimension> dimensions,
                                                    const Config& config) const;

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  std::string text_;
  /// Variables are indices into names_.
  std::vector<core::Instruction> steps_;
  std::vector<std::string> names_;
};

}  // namespace wavetune::detail
