// What `tune` and `fit` share.
#pragma once

#include "cli/options.hpp"
#include "wavetune/fit_options.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::cli {

/// `shapes` takes the path of the workload.
void add_fit_options(CLI::App& command, FitOptions& options, std::string& shapes);
/// Reads the workload, and refuses the options that are not for the chosen model.
void finish_fit_options(const CLI::App& command, const Family& family, const std::string& shapes,
                        FitOptions& options);

/// Writes the table, and prints where it went and how it scored.
void save_and_describe(const Selector& selector, const std::filesystem::path& path);

}  // namespace wavetune::cli
