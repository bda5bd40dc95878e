#include "store/csv.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/encoding.hpp"
#include "store/files.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kMostTitleRows = 50;
constexpr std::size_t kMostColumns = 256;

bool starts_formula(std::string_view text) {
  return text.find_first_of("=+-@\t\r") == 0 && !parse_number(text);
}

std::string csv_cell(std::string_view text) {
  std::string cell = (starts_formula(text) ? "'" : "") + std::string(text);
  if (cell.find_first_of(",;\t\"\r\n#") == std::string::npos) return cell;
  return '"' + replace_all(std::move(cell), "\"", "\"\"") + '"';
}

/// Whether `mark` could be a thousands separator here, as in 1,234 or 12,345,678.9.
bool groups_digits(std::string_view text, char mark) {
  const std::vector<std::string_view> groups =
      split(text.substr(0, text.find(mark == ',' ? '.' : ',')), mark);
  const auto is_group = [](std::string_view group) {
    return group.size() == 3 && group.find_first_not_of("0123456789") == std::string_view::npos;
  };
  return groups.size() > 1 && groups[0].size() <= 3 && parse_integer(groups[0]) > 0 &&
         std::all_of(groups.begin() + 1, groups.end(), is_group);
}

/// The decimal mark that one number proves; 0 for such as 12 and 1,234.
char proven_mark(std::string_view text) {
  const std::size_t last = text.find_last_of(".,");
  if (last == std::string_view::npos) return 0;
  const char mark = text[last];
  if (!groups_digits(text, mark)) return mark;
  if (text.find(mark) == last) return 0;
  return mark == ',' ? '.' : ',';
}

std::string with_line_feeds(std::string bytes, const std::string& name) try {
  std::string text = replace_all(to_utf8(std::move(bytes)), "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  if (std::ranges::count(text, '\n') > std::int64_t{kMostLines}) {
    reject("it has more than {} lines", kMostLines);
  }
  return text;
} catch (const InputError& error) {
  reject("cannot read {}: {}", name, error.what());
}

}  // namespace

CsvReader::CsvReader(std::string bytes, std::string name, std::span<const std::string> required)
    : storage_(std::make_shared<std::string>(with_line_feeds(std::move(bytes), name))),
      text_(*storage_),
      name_(std::move(name)) {
  if (trim(text_).empty()) reject("{} is empty", name_);
  // NumPy writes the header as a comment.
  if (!find_header(required, false) && !find_header(required, true)) {
    const std::string_view start = trim(text_.substr(0, 1000));
    if (start.find('\0') != std::string_view::npos) {
      reject(
          "{} is binary, as an Excel workbook is, or is UTF-16 with no byte-order mark; save it as "
          "CSV in UTF-8",
          name_);
    }
    reject("{} has no header with the columns {}; it starts with {}", name_,
           fmt::join(required, ", "), quote(split(start, '\n').front()));
  }
  first_row_at_ = at_;
  for (std::size_t i = 0; i < header_.size(); ++i) {
    if (!header_[i].empty() && find_column(header_[i]) != i) {
      reject_row(fmt::format("the column {} appears twice", quote(header_[i])));
    }
  }
}

bool CsvReader::find_header(std::span<const std::string> required, bool in_comments) {
  // With one required column, a row of any separator can match; the widest reading is the right
  // one.
  std::optional<CsvReader> best;
  for (const char separator : {',', ';', '\t', ' '}) {
    if (best && separator == ' ') break;
    separator_ = separator;
    at_ = 0;
    next_line_ = 1;
    try {
      for (std::size_t row = 0; row < kMostTitleRows && read_row(in_comments); ++row) {
        header_ = cells_;
        const auto present = [&](const std::string& name) { return find_column(name).has_value(); };
        if (!std::ranges::all_of(required, present)) continue;
        if (!best || header_.size() > best->header_.size()) best = *this;
        break;
      }
    } catch (const InputError&) {
      continue;  // Quotes that make no sense under this separator may under the next.
    }
  }
  if (best) *this = std::move(*best);
  return best.has_value();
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

bool CsvReader::read_row(bool comments) {
  while (at_ < text_.size()) {
    line_ = next_line_++;
    if (text_[at_] == '#' && comments) {
      ++at_;
    } else if (text_[at_] == '#') {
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

bool CsvReader::next_if_sound() try { return next(); } catch (const InputError&) {
  return false;
}

std::optional<std::int64_t> CsvReader::try_integer(std::size_t column) const {
  const std::string text = replace_all(cells_[column], ",", ".");
  const std::size_t exponent = text.find_first_of("eE");
  if (exponent == std::string::npos) return parse_integer(text);
  // NumPy writes 4.096000e+03. A spreadsheet's 1.05E+06 has lost digits.
  const double value = parse_number(text).value_or(0.5);
  const bool whole = std::fabs(value) < 0x1p53 && value == std::floor(value);
  if (!whole || fmt::format("{:.0f}.", value).size() > exponent) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

std::int64_t CsvReader::integer(std::size_t column) const {
  if (const auto value = try_integer(column)) return *value;
  reject_cell(
      column,
      "is not an integer (write it in plain digits, with no thousands separator, below 2^63)");
}

char CsvReader::decimal_mark(std::size_t column) const {
  const auto [known, is_new] = decimal_marks_.try_emplace(column, '\0');
  if (!is_new) return known->second;
  CsvReader rows = *this;
  rows.at_ = first_row_at_;
  std::set<char> proven;
  std::set<char> open;
  bool integers = false;
  while (rows.next_if_sound()) {
    const std::string_view text = rows.text(column);
    const std::size_t last = text.find_last_of(".,");
    if (last == std::string_view::npos) {
      integers |= parse_integer(text).has_value();
    } else if (const char mark = proven_mark(text)) {
      proven.insert(mark);
    } else {
      open.insert(text[last]);
    }
  }
  if (proven.size() == 1) return known->second = *proven.begin();
  // Three decimals throughout are a format. Beside whole numbers, they may be thousands.
  const bool usual_point = open == std::set{'.'} && (separator_ == ',' || !integers);
  const bool usual_comma = open == std::set{','} && separator_ == ';' && !integers;
  return known->second = usual_point || usual_comma ? *open.begin() : '\0';
}

double CsvReader::number(std::size_t column) const {
  std::string cell = cells_[column];
  if (cell.find_first_of(".,") != std::string::npos) {
    char mark = proven_mark(cell);
    if (mark == 0) mark = decimal_mark(column);
    if (mark == 0) {
      reject_cell(
          column,
          "could have decimals or a thousands separator, and the column does not show which; write "
          "it without thousands separators, and with other than three decimals");
    }
    if (const char other = mark == ',' ? '.' : ','; groups_digits(cell, other))
      std::erase(cell, other);
  }
  if (const auto value = parse_number(replace_all(cell, ",", "."))) return *value;
  reject_cell(column, "is not a number (write it without units or thousands separators)");
}

void CsvReader::reject_cell(std::size_t column, std::string_view problem) const {
  reject("{}, line {}, column {}: {} {}", name_, line_, quote(header_[column]),
         quote(cells_[column]), problem);
}

void CsvReader::reject_row(std::string_view problem) const {
  reject("{}, line {}: {}", name_, line_, problem);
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
