#pragma once

#include <string>
#include <string_view>

#include "select/table.hpp"

namespace wavetune::detail {

/// One C++17 header that holds the table and picks exactly as the library does, with no dependency.
/// Throws InputError unless `name_space` is a C++ namespace name, such as "my::gemm".
std::string to_cpp_header(const Table& table, std::string_view name_space);

}  // namespace wavetune::detail
