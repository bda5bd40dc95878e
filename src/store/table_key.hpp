// What a table was made for, and how well that matches what is here.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "select/table.hpp"

namespace wavetune::detail {

/// Text that is empty is not known, and matches anything.
struct TableKey {
  OpKey op;
  Device device;
  std::string kernel_fingerprint;
  std::string compiler;
};

TableKey key_of(const Table& table);

/// From worst to best. With any but `other_op`, the table is safe to use and may pick worse.
enum class Match { other_op, other_gpu, other_kernel, other_compiler, exact };

struct Difference {
  Match match;
  /// Such as: the compiler was "nvrtc 12.8", and is "nvrtc 13.0".
  std::string text;
};

/// The worst first. Types of one width share a table, so they do not differ.
std::vector<Difference> differences(const TableKey& made, const TableKey& wanted);

/// Where `wavetune tune` puts a table when it is given no path, and the built-in ops look.
std::filesystem::path installed_table(std::string_view name, const Device& device);

}  // namespace wavetune::detail
