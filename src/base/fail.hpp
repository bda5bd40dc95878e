// Throwing with a formatted message.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "wavetune/error.hpp"

namespace wavetune::detail {

/// The caller's input is at fault.
template <typename... Arguments>
[[noreturn]] void reject(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw InputError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// The machine or a library is at fault.
template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace wavetune::detail
