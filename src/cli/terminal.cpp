#include "cli/terminal.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "store/files.hpp"

namespace wavetune::cli {

using detail::quote;
using detail::reject;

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

void note(const std::string& message) { detail::log_text(message + '\n'); }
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
