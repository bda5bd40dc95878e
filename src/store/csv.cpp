#include "store/csv.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/encoding.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kMostTitleRows = 50;
constexpr std::size_t kMostColumns = 256;

bool starts_formula(std::string_view text) {
  return text.find_first_of("=+-@\t\r") == 0 && !parse_number(text);
}

std::string with_decimal_point(std::string_view text) {
  std::string number(text);
  std::ranges::replace(number, ',', '.');
  return number;
}

}  // namespace

CsvReader::CsvReader(std::string bytes, std::string name, std::span<const std::string> required)
    : name_(std::move(name)) {
  try {
    text_ = replace_all(to_utf8(std::move(bytes)), "\r\n", "\n");
  } catch (const InputError& error) {
    reject("cannot read {}: {}", name_, error.what());
  }
  std::ranges::replace(text_, '\r', '\n');
  if (trim(text_).empty()) reject("{} is empty", name_);
  if (!find_header(required)) {
    reject("{} has no header with the columns {}; it starts with {}", name_,
           fmt::join(required, ", "),
           quote(split(trim(std::string_view(text_).substr(0, 1000)), '\n').front()));
  }
  for (std::size_t i = 0; i < header_.size(); ++i) {
    if (!header_[i].empty() && find_column(header_[i]) != i) {
      reject_row(fmt::format("the column {} appears twice", quote(header_[i])));
    }
  }
}

bool CsvReader::find_header(std::span<const std::string> required) {
  // With one required column, a row of any separator can match; the widest reading is the right
  // one.
  std::optional<std::tuple<char, std::size_t, std::size_t, std::size_t>> best;
  std::vector<std::string> best_header;
  for (const char separator : {',', ';', '\t'}) {
    separator_ = separator;
    at_ = 0;
    next_line_ = 1;
    try {
      for (std::size_t row = 0; row < kMostTitleRows && read_row(); ++row) {
        header_ = cells_;
        const auto present = [&](const std::string& name) { return find_column(name).has_value(); };
        if (!std::ranges::all_of(required, present)) continue;
        if (header_.size() > best_header.size()) {
          best = {separator_, at_, next_line_, line_};
          best_header = header_;
        }
        break;
      }
    } catch (const InputError&) {
      continue;  // Quotes that make no sense under this separator may under the next.
    }
  }
  if (!best) return false;
  std::tie(separator_, at_, next_line_, line_) = *best;
  header_ = std::move(best_header);
  return true;
}

std::optional<std::size_t> CsvReader::find_column(std::string_view name) const {
  const auto found = std::ranges::find(header_, lower_case(name), lower_case);
  if (found == header_.end()) return std::nullopt;
  return found - header_.begin();
}

void CsvReader::read_quoted(std::string& cell) {
  for (++at_;;) {
    const std::size_t end = text_.find('"', at_);
    if (end == std::string::npos) reject_row("a quotation mark is never closed");
    cell.append(text_, at_, end - at_);
    at_ = end + 1;
    if (at_ == text_.size() || text_[at_] != '"') break;
    cell += text_[at_++];
  }
  next_line_ += std::ranges::count(cell, '\n');
}

bool CsvReader::read_row() {
  while (at_ < text_.size()) {
    line_ = next_line_++;
    if (text_[at_] == '#') {
      at_ = std::min(text_.find('\n', at_), text_.size() - 1) + 1;
      continue;
    }
    cells_.clear();
    for (bool more = true; more;) {
      if (cells_.size() == kMostColumns) reject_row("there are more than 256 columns");
      std::string cell;
      while (at_ < text_.size() && text_[at_] == ' ') ++at_;
      if (at_ < text_.size() && text_[at_] == '"') read_quoted(cell);
      while (at_ < text_.size() && text_[at_] != separator_ && text_[at_] != '\n') {
        cell += text_[at_++];
      }
      more = at_ < text_.size() && text_[at_] == separator_;
      at_ = std::min(at_ + 1, text_.size());
      if (cell.find("\xc2\xa0") != std::string::npos) cell = replace_all(cell, "\xc2\xa0", " ");
      const std::string_view value = trim(cell);
      cells_.emplace_back(
          value.starts_with('\'') && starts_formula(value.substr(1)) ? value.substr(1) : value);
    }
    if (!std::ranges::all_of(cells_, &std::string::empty)) return true;
  }
  return false;
}

bool CsvReader::next() {
  do {
    if (!read_row()) return false;
  } while (cells_ == header_);  // Files that were joined end to end repeat it.

  const auto named = [&](std::size_t column) {
    return column < header_.size() && !header_[column].empty();
  };
  for (std::size_t i = cells_.size(); i < header_.size(); ++i) {
    if (named(i)) reject_row(fmt::format("the row ends before the column {}", quote(header_[i])));
  }
  // A nameless first column is a row index, as pandas writes it.
  for (std::size_t i = 1; i < cells_.size(); ++i) {
    if (!named(i) && !cells_[i].empty()) {
      reject_row(fmt::format("cell {} ({}) has no column in the header", i + 1, quote(cells_[i])));
    }
  }
  cells_.resize(header_.size());
  return true;
}

std::optional<std::int64_t> CsvReader::try_integer(std::size_t column) const {
  return parse_integer(with_decimal_point(cells_[column]));
}

std::int64_t CsvReader::integer(std::size_t column) const {
  if (const auto value = try_integer(column)) return *value;
  reject_cell(column, "is not an integer (write it in plain digits, below 2^63)");
}

double CsvReader::number(std::size_t column) const {
  const std::string& cell = cells_[column];
  const std::size_t comma = cell.find(',');
  if (separator_ == ',' && comma != std::string::npos && comma + 4 == cell.size()) {
    reject_cell(column, "could have a decimal comma or a thousands separator; write it without");
  }
  if (const auto value = parse_number(with_decimal_point(cell))) return *value;
  reject_cell(column, "is not a number (write it without units or thousands separators)");
}

void CsvReader::reject_cell(std::size_t column, std::string_view problem) const {
  reject("{}, line {}, column {}: {} {}", name_, line_, quote(header_[column]),
         quote(cells_[column]), problem);
}

void CsvReader::reject_row(std::string_view problem) const {
  reject("{}, line {}: {}", name_, line_, problem);
}

std::string csv_cell(std::string_view text) {
  std::string cell = (starts_formula(text) ? "'" : "") + std::string(text);
  if (cell.find_first_of(",;\t\"\r\n#") == std::string::npos) return cell;
  return '"' + replace_all(std::move(cell), "\"", "\"\"") + '"';
}

std::string csv_row(std::span<const std::string> cells) {
  std::vector<std::string> quoted(cells.size());
  std::ranges::transform(cells, quoted.begin(), csv_cell);
  return fmt::format("{}\n", fmt::join(quoted, ","));
}

void append_names(std::vector<std::string>& cells, const Config& config) {
  for (const auto& entry : config.entries()) cells.push_back(entry.first);
}

void append_values(std::vector<std::string>& cells, const Config& config,
                   const Config& names_from) {
  for (const auto& entry : names_from.entries())
    cells.push_back(to_string(*config.find(entry.first)));
}

}  // namespace wavetune::detail
