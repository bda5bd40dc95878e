// What the commands and the benchmarks print, and the words that they take.
#pragma once

#include <string>
#include <vector>

namespace wavetune::cli {

/// Splits NAME=VALUE. `what` names the argument in the error.
std::pair<std::string, std::string> split_assignment(const std::string& text,
                                                     const std::string& what);

/// Throws InputError now if `output` cannot be written, or is one of the inputs.
void require_output(const std::string& output, const std::vector<std::string>& inputs);

/// To standard error.
void note(const std::string& message);
void warn(const std::string& message);

/// Rows as aligned columns.
std::string aligned(const std::vector<std::vector<std::string>>& rows);

}  // namespace wavetune::cli
