// Shapes in CSV files.
#pragma once

#include <filesystem>
#include <vector>

#include "store/csv.hpp"
#include "wavetune/family.hpp"
#include "wavetune/workload.hpp"

namespace wavetune::detail {

/// The columns of a file that hold a family's shape.
class ShapeColumns {
 public:
  /// The reader's header must have them all.
  ShapeColumns(Family family, const CsvReader& reader);

  [[nodiscard]] bool holds(std::size_t column) const;

  /// The current row's shape, validated. Valid until the next call.
  const Shape& read(const CsvReader& reader);

 private:
  Family family_;
  std::vector<std::size_t> columns_;
  /// A recording repeats one shape for row after row.
  std::vector<std::string> last_cells_;
  Shape last_;
};

/// Every row in order, with the optional column `weight`. Other columns are ignored.
Workload read_shape_file(const std::filesystem::path& path, const Family& family);

}  // namespace wavetune::detail
