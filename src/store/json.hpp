// JSON from users' files.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>

namespace wavetune::detail {

constexpr std::size_t kLargestJsonBytes = std::size_t{16} << 20;

/// Takes a byte-order mark, and reads Python's NaN and Infinity as null. Throws InputError with a
/// message that starts "it".
nlohmann::json parse_json(std::string text);

}  // namespace wavetune::detail
