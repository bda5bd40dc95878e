// Tables in JSON files: see docs/formats.md.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "select/table.hpp"

namespace wavetune::detail {

std::string to_json(const Table& table);

/// Throws InputError for anything that `to_json` could not have written, but for white space and
/// the order of keys.
Table parse_table(std::string text);

/// Where `wavetune tune` puts a table when it is given no path, and the built-in kernels look.
std::filesystem::path installed_table(std::string_view kernel, const Device& device);

}  // namespace wavetune::detail
