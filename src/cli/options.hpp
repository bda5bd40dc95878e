// The commands, and the kinds of value that several of their options take.
#pragma once

#include <CLI/CLI.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/terminal.hpp"
#include "wavetune/config.hpp"

namespace wavetune::cli {

using detail::quote;
using detail::reject;

void add_tune(CLI::App& app);
void add_fit(CLI::App& app);
void add_select(CLI::App& app);
void add_explain(CLI::App& app);
void add_evaluate(CLI::App& app);
void add_configs(CLI::App& app);
void add_export(CLI::App& app);
void add_report(CLI::App& app);
void add_simulate(CLI::App& app);
void add_shapes(CLI::App& app);
void add_check(CLI::App& app);
void add_moe(CLI::App& app);
void add_live(CLI::App& app);

std::string examples_text(const std::vector<std::string>& examples);

/// A subcommand, and the struct that its options fill in before `run` gets it.
template <typename Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& app, const char* name, const char* summary,
                                           void (*run)(const CLI::App&, Options&),
                                           const std::vector<std::string>& examples) {
  CLI::App& command = *app.add_subcommand(name, summary)->footer(examples_text(examples));
  const auto options = std::make_shared<Options>();
  command.callback([&command, options, run] { run(command, *options); });
  return {command, *options};
}

/// A path, or a list of them.
template <typename Target>
CLI::Option* add_file(CLI::App& command, const std::string& name, Target& target,
                      const std::string& help) {
  return command.add_option(name, target, help)->type_name("FILE");
}

CLI::Option* add_table(CLI::App& command, std::string& path);
/// NAME=VALUE, as often as wanted.
CLI::Option* add_values(CLI::App& command, const std::string& option, Config& values,
                        const std::string& help);
/// An integer, or else text.
Config::Value config_value(const std::string& text);
/// With commas between.
CLI::Option* add_numbers(CLI::App& command, const std::string& name, std::vector<double>& values,
                         const std::string& help);
/// These take a number with a unit.
CLI::Option* add_seconds(CLI::App& command, const std::string& name, double& seconds,
                         const std::string& help);
CLI::Option* add_bytes(CLI::App& command, const std::string& name, std::int64_t& bytes,
                       const std::string& help);

/// In decimal, where CLI11 would take 010 for 8.
template <typename Integer>
CLI::Option* add_integer(CLI::App& command, const std::string& name, Integer& target,
                         std::int64_t least, std::int64_t most, const std::string& help) {
  const auto read = [=, &target](const std::string& text) {
    const auto value = detail::parse_integer(text);
    if (!value || *value < least || *value > most) {
      reject("{} takes an integer from {} to {}, not {}", name, least, most, quote(text));
    }
    target = static_cast<Integer>(*value);
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("N");
}

/// Throws InputError if any of `names` was given, as they mean nothing `where`.
void refuse_options(const CLI::App& command, std::initializer_list<std::string> names,
                    const std::string& where);

}  // namespace wavetune::cli
