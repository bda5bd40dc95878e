// Shapes in CSV files.
#pragma once

#include <filesystem>
#include <vector>

#include "family/shapes.hpp"
#include "store/csv.hpp"
#include "wavetune/workload.hpp"

namespace wavetune::detail {

/// The columns of a file that hold a family's shape.
class ShapeColumns {
 public:
  /// Those that have no fallback, which the reader's header must have.
  static std::vector<std::string> required(const Family& family);

  ShapeColumns(Family family, const CsvReader& reader);

  [[nodiscard]] bool holds(std::size_t column) const;

  /// The current row's shape, validated. Valid until the next call.
  const Shape& read(const CsvReader& reader);

 private:
  Family family_;
  std::vector<ShapeColumn> columns_;
  /// Where the file has them; it may lack those that have a fallback.
  std::vector<std::optional<std::size_t>> places_;
  /// A recording repeats one shape for row after row.
  std::vector<std::string> last_cells_;
  Shape last_;
};

/// Every row in order, with the optional column `weight`. `values` gets each row's cells in the
/// columns `given`. Other columns are ignored.
Workload read_shape_file(const std::filesystem::path& path, const Family& family,
                         std::span<const std::string> given = {},
                         std::vector<Config>* values = nullptr);

}  // namespace wavetune::detail
