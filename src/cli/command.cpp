#include "cli/command.hpp"

#include <cmath>
#include <cstdio>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/files.hpp"

namespace wavetune::cli {

using detail::quote;
using detail::reject;

std::string Arguments::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? all(name).back() : fallback;
}

std::int64_t Arguments::integer(const std::string& name, std::int64_t fallback, std::int64_t least,
                                std::int64_t most) const {
  if (!has(name)) return fallback;
  const auto value = detail::parse_integer(text(name));
  if (!value || *value < least || *value > most) {
    reject("{} takes an integer from {} to {}, not {}", name, least, most, quote(text(name)));
  }
  return *value;
}

std::vector<double> Arguments::numbers(const std::string& name) const {
  std::vector<double> values;
  if (!has(name)) return values;
  for (const std::string_view part : detail::split(all(name).back(), ',')) {
    const auto value = detail::parse_number(detail::trim(part));
    if (!value || !std::isfinite(*value))
      reject("{} takes numbers with commas between, not {}", name, quote(text(name)));
    values.push_back(*value);
  }
  return values;
}

double Arguments::quantity(const std::string& name, double fallback,
                           const std::vector<std::pair<std::string, double>>& units) const {
  if (!has(name)) return fallback;
  const std::string given = detail::lower_case(text(name));
  const std::size_t digits = std::min(given.find_first_not_of("0123456789."), given.size());
  const auto value = detail::parse_number(given.substr(0, digits));
  const std::string_view suffix = detail::trim(std::string_view(given).substr(digits));
  std::vector<std::string> names;
  for (const auto& [unit, size] : units) {
    if (value && *value > 0 && (suffix.empty() || suffix == detail::lower_case(unit)))
      return *value * size;
    names.push_back(unit);
  }
  reject("{} takes a number above 0 with one of the units {}, not {}", name,
         detail::join(names, ", "), quote(text(name)));
}

std::string Arguments::summary_without(const std::string& name) const {
  std::string summary;
  for (const auto& [option, values] : values_) {
    if (option != name) summary += fmt::format("{} {}\n", option, detail::join(values, "\n"));
  }
  return summary;
}

std::pair<std::string, std::string> split_assignment(const std::string& text,
                                                     const std::string& what) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0)
    reject("{} takes NAME=VALUE, not {}", what, quote(text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void require_output(const std::string& output, const std::vector<std::string>& inputs) {
  detail::require_writable(output);
  for (const std::string& input : inputs) {
    std::error_code missing;
    if (input == output || std::filesystem::equivalent(input, output, missing)) {
      reject("{} is named twice and would be overwritten; choose another output", output);
    }
  }
}

void note(const std::string& message) { fmt::print(stderr, "{}\n", message); }
void warn(const std::string& message) { note("warning: " + message); }

std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace wavetune::cli
