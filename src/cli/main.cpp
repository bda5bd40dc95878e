#include <fmt/ranges.h>

#include <cstdio>

#include "cli/options.hpp"

namespace wavetune::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

void run(int count, char** words) {
  CLI::App app("Profiles a GPU kernel once, then picks a near-best config for any shape.",
               "wavetune");
  app.set_version_flag("--version", "wavetune " WAVETUNE_VERSION);
  app.require_subcommand(1);
  for (const auto add :
       {add_tune, add_fit, add_select, add_explain, add_evaluate, add_configs, add_export,
        add_report, add_simulate, add_shapes, add_check, add_moe, add_live}) {
    add(app);
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  app.footer(examples_text(
      {"tune gemm -o gemm.json", "explain gemm.json m=300 n=4096 k=4096", "tune --help"}));

  const std::string first = count > 1 ? words[1] : "";
  if (!first.starts_with('-') && std::ranges::count(names, first) == 0) {
    reject("{}; choose from {} (see wavetune --help)",
           first.empty() ? "no command" : "unknown command " + quote(first),
           fmt::join(names, ", "));
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) {
      reject("{} (see wavetune {}--help)", error.what(), first.starts_with('-') ? "" : first + ' ');
    }
    app.exit(error);
  }
  if (std::fflush(stdout) != 0) detail::fail("cannot write to standard output");
}

}  // namespace
}  // namespace wavetune::cli

int main(int count, char** words) {
  namespace cli = wavetune::cli;
  try {
    cli::run(count, words);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "wavetune: %s\n", error.what());
    return dynamic_cast<const wavetune::InputError*>(&error) ? cli::kBadInput : cli::kFailed;
  }
}
