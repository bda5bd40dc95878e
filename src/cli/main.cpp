#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"

namespace wavetune::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

std::string examples_text(const std::vector<std::string>& examples) {
  std::string text = "Examples:";
  for (const std::string& example : examples) text += "\n  wavetune " + example;
  return text;
}

void declare(CLI::App& app, const Command& command) {
  CLI::App& parser = *app.add_subcommand(command.name, command.summary);
  parser.footer(examples_text(command.examples));
  for (const Option& option : command.options) {
    if (option.count == Option::Count::flag) {
      parser.add_flag(option.names)->description(option.help);
      continue;
    }
    CLI::Option& added = *parser.add_option(option.names)->description(option.help);
    added.type_name(option.value)->required(option.required);
    // A repeated option takes one value each time, so that it cannot swallow a positional.
    if (option.count == Option::Count::many) {
      added.expected(1, -1)->take_all()->allow_extra_args(!option.names.starts_with('-'));
    }
  }
}

Arguments collect(const CLI::App& parser, const Command& command) {
  std::map<std::string, std::vector<std::string>> values;
  for (const Option& option : command.options) {
    const std::string name(detail::split(option.names, ',').back());
    values[name] = parser.get_option(name)->results();
  }
  return Arguments(std::move(values));
}

void run(int count, char** words) {
  const std::vector<Command> commands{tune_command(),    fit_command(),      select_command(),
                                      explain_command(), evaluate_command(), configs_command(),
                                      export_command(),  report_command(),   simulate_command(),
                                      shapes_command(),  check_command(),    moe_command()};
  CLI::App app("Profiles a GPU kernel once, then picks a near-best config for any shape.",
               "wavetune");
  app.set_version_flag("--version", "wavetune " WAVETUNE_VERSION);
  app.require_subcommand(1);
  std::vector<std::string> names;
  for (const Command& command : commands) {
    declare(app, command);
    names.push_back(command.name);
  }
  app.footer(examples_text(
      {"tune gemm -o gemm.json", "explain gemm.json m=300 n=4096 k=4096", "tune --help"}));

  const std::string first = count > 1 ? words[1] : "";
  if (!first.starts_with('-') && std::ranges::count(names, first) == 0) {
    detail::reject("{}; choose from {} (see wavetune --help)",
                   first.empty() ? "no command" : "unknown command " + detail::quote(first),
                   detail::join(names, ", "));
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) {
      detail::reject("{} (see wavetune {}--help)", error.what(),
                     first.starts_with('-') ? "" : first + ' ');
    }
    app.exit(error);
    return;
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name))
      command.run(collect(*app.get_subcommand(command.name), command));
  }
  if (std::fflush(stdout) != 0) detail::fail("cannot write to standard output");
}

int complain(const std::exception& error, int status) {
  std::fprintf(stderr, "wavetune: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace wavetune::cli

int main(int count, char** words) {
  namespace cli = wavetune::cli;
  try {
    cli::run(count, words);
    return 0;
  } catch (const wavetune::InputError& error) {
    return cli::complain(error, cli::kBadInput);
  } catch (const std::exception& error) {
    return cli::complain(error, cli::kFailed);
  }
}
