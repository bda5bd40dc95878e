// Tables in JSON files: see docs/formats.md.
#pragma once

#include <string>

#include "select/table.hpp"

namespace wavetune::detail {

std::string to_json(const Table& table);

/// Throws InputError for anything that `to_json` could not have written, but for white space and
/// the order of keys.
Table parse_table(std::string text);

}  // namespace wavetune::detail
