// Programs that the commands run in Python.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace wavetune::cli {

/// The folder that holds this program.
std::filesystem::path own_folder();

/// The python3 beside this program, else the one on the path.
std::string default_python();

/// Becomes the program. Returns only if it cannot, with the cause.
std::error_code replace_process(std::vector<std::string> words);

/// The last line that the program prints; empty if there is none. Its errors are not shown.
std::string last_line_of(const std::vector<std::string>& words);

}  // namespace wavetune::cli
