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

std::vector<std::string> ShapeColumns::required(const Family& family) {
  std::vector<std::string> names;
  for (const ShapeColumn& column : columns_of(family)) {
    if (!column.fallback) names.push_back(column.name);
  }
  return names;
}

ShapeColumns::ShapeColumns(Family family, const CsvReader& reader)
    : family_(std::move(family)), columns_(columns_of(family_)) {
  for (const ShapeColumn& column : columns_) places_.push_back(reader.find_column(column.name));
}

bool ShapeColumns::holds(std::size_t column) const {
  return std::ranges::count(places_, column) > 0;
}

const Shape& ShapeColumns::read(const CsvReader& reader) {
  const auto cell = [&](std::optional<std::size_t> place) {
    return place ? reader.text(*place) : "";
  };
  if (std::ranges::equal(places_, last_cells_, {}, cell)) return last_;

  last_.clear();
  last_cells_.clear();
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const ShapeColumn& column = columns_[i];
    const std::string word = lower_case(cell(places_[i]));
    if (column.is_list) {
      append_rows(last_, reader, places_[i].value());
    } else if (column.is_flag && (word == "true" || word == "false")) {
      last_.push_back(word == "true" ? 1 : 0);
    } else {
      last_.push_back(word.empty() && column.fallback ? *column.fallback
                                                      : reader.integer(places_[i].value()));
    }
  }
  try {
    validate_shape(family_, last_);
  } catch (const InputError& error) {
    reader.reject_row(error.what());
  }
  for (const auto& place : places_) last_cells_.emplace_back(cell(place));
  return last_;
}

Workload read_shape_file(const std::filesystem::path& path, const Family& family,
                         std::span<const std::string> given, std::vector<Config>* values) {
  std::vector<std::string> required = ShapeColumns::required(family);
  required.insert(required.end(), given.begin(), given.end());
  CsvReader reader(read_file(path), path.string(), required);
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
    if (values == nullptr) continue;
    Config& row = values->emplace_back();
    for (const std::string& name : given) {
      const std::size_t column = reader.find_column(name).value();
      const auto number = reader.try_integer(column);
      row.set(name, number ? Config::Value(*number) : std::string(reader.text(column)));
    }
  }
  return workload;
}

}  // namespace wavetune::detail
