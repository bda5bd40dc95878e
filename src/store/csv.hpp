// CSV as people and spreadsheets save it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wavetune/config.hpp"

namespace wavetune::detail {

/// Reads UTF-8 or UTF-16, with commas, semicolons, tabs or spaces. Cells are trimmed, and blank
/// rows and rows that start with # are skipped. A copy is cheap, and reads on by itself.
class CsvReader {
 public:
  /// The header is the first row that has all of `required`, in any letter case; a title may stand
  /// above it. `name` is for messages. Throws InputError if there is no such row.
  CsvReader(std::string bytes, std::string name, std::span<const std::string> required);

  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  /// Ignores letter case.
  [[nodiscard]] std::optional<std::size_t> find_column(std::string_view name) const;

  /// Moves to the next row. False at the end.
  bool next();
  /// For looking ahead: also false at a damaged row, which is left for `next` to report.
  bool next_if_sound();

  [[nodiscard]] std::string_view text(std::size_t column) const { return cells_[column]; }
  [[nodiscard]] std::optional<std::int64_t> try_integer(std::size_t column) const;
  /// These throw InputError with the file, line and column.
  [[nodiscard]] std::int64_t integer(std::size_t column) const;
  [[nodiscard]] double number(std::size_t column) const;

  [[noreturn]] void reject_cell(std::size_t column, std::string_view problem) const;
  [[noreturn]] void reject_row(std::string_view problem) const;

 private:
  /// With `comments`, a comment is read as a row too.
  bool read_row(bool comments = false);
  void read_quoted(std::string& cell);
  bool find_header(std::span<const std::string> required, bool in_comments);
  /// '.' or ',', as the column's cells show it; 0 if they leave it open.
  [[nodiscard]] char decimal_mark(std::size_t column) const;

  std::shared_ptr<const std::string> storage_;
  std::string_view text_;
  std::string name_;
  char separator_ = ',';
  std::size_t at_ = 0;
  std::size_t first_row_at_ = 0;
  std::size_t next_line_ = 1;
  std::size_t line_ = 0;
  std::vector<std::string> header_;
  std::vector<std::string> cells_;
  mutable std::map<std::size_t, char> decimal_marks_;
};

/// Cells joined by commas, with a newline. Text that a spreadsheet would run as a formula gets a
/// leading apostrophe, which CsvReader takes off again.
std::string csv_row(std::span<const std::string> cells);

/// Appends a config's parameter names, or its values in the order of `names_from`, as cells.
void append_names(std::vector<std::string>& cells, const Config& config);
void append_values(std::vector<std::string>& cells, const Config& config, const Config& names_from);

}  // namespace wavetune::detail
