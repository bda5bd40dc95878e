// What `tune` and `fit` share.
#pragma once

#include "cli/command.hpp"
#include "wavetune/fit_options.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::cli {

/// `options` followed by those that say how to fit.
std::vector<Option> with_fit_options(std::vector<Option> options);
double read_budget_s(const Arguments& arguments, double fallback_s);
double read_seconds(const Arguments& arguments, const std::string& name, double fallback_s);
Config read_pins(const Arguments& arguments);
void read_fit_options(const Arguments& arguments, const Family& family, FitOptions& options);

/// Throws InputError if any of `names` was given, as they mean nothing `where`.
void refuse_options(const Arguments& arguments, std::initializer_list<const char*> names,
                    const std::string& where);

/// Writes the table, and prints where it went and how it scored.
void save_and_describe(const Selector& selector, const std::filesystem::path& path);

}  // namespace wavetune::cli
