#include "store/shape_file.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/shapes.hpp"
#include "store/files.hpp"

namespace wavetune::detail {
namespace {

void append_rows(Shape& shape, const CsvReader& reader, std::size_t column) {
  for (const std::string_view word : split(reader.text(column), ' ')) {
    if (word.empty()) continue;
    const auto rows = parse_integer(word);
    if (!rows) reader.reject_cell(column, "is not a list of integers with spaces between them");
    shape.push_back(*rows);
  }
}

}  // namespace

ShapeColumns::ShapeColumns(Family family, const CsvReader& reader) : family_(std::move(family)) {
  for (const std::string& name : shape_columns(family_)) {
    columns_.push_back(reader.find_column(name).value());
  }
}

bool ShapeColumns::holds(std::size_t column) const {
  return std::ranges::count(columns_, column) > 0;
}

const Shape& ShapeColumns::read(const CsvReader& reader) {
  const auto cell = [&](std::size_t column) { return reader.text(column); };
  if (std::ranges::equal(columns_, last_cells_, {}, cell)) return last_;

  last_.clear();
  last_cells_.clear();
  for (const std::size_t column : columns_) {
    const std::string word = lower_case(cell(column));
    if (family_.kind == Family::Kind::grouped_gemm && column == columns_.front()) {
      append_rows(last_, reader, column);
    } else if (family_.kind == Family::Kind::attention && column == columns_.back() &&
               (word == "true" || word == "false")) {
      last_.push_back(word == "true" ? 1 : 0);
    } else {
      last_.push_back(reader.integer(column));
    }
  }
  try {
    validate_shape(family_, last_);
  } catch (const InputError& error) {
    reader.reject_row(error.what());
  }
  for (const std::size_t column : columns_) last_cells_.emplace_back(cell(column));
  return last_;
}

Workload read_shape_file(const std::filesystem::path& path, const Family& family) {
  CsvReader reader(read_file(path), path.string(), shape_columns(family));
  ShapeColumns columns(family, reader);
  auto weights = reader.find_column("weight");
  if (weights && columns.holds(*weights)) weights.reset();
  Workload workload;
  while (reader.next()) {
    const double weight = weights && !reader.text(*weights).empty() ? reader.number(*weights) : 1;
    if (!std::isfinite(weight) || weight < 0) {
      reader.reject_cell(weights.value(), "must be finite and not negative");
    }
    workload.push_back({columns.read(reader), weight});
  }
  return workload;
}

}  // namespace wavetune::detail
