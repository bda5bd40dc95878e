// Small string helpers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace wavetune::detail {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string replace_all(std::string text, std::string_view from, std::string_view to);

/// Users' text made fit for a message: quoted, shortened, and without control characters.
std::string quote(std::string_view text);

bool is_identifier(std::string_view text);

/// The whole text as a number, or nothing. An integer may be written 4096.0.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

}  // namespace wavetune::detail
