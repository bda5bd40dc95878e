#include "cli/options.hpp"
#include "export/cpp_header.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

struct Options {
  std::string table;
  std::string format = "cpp";
  std::string name_space;
  std::string output;
  Config given;
};

void run(const CLI::App& command, Options& options) {
  if (options.format != "cpp")
    reject("unknown format {}; there is only cpp", quote(options.format));
  if (command.count("--output") > 0) require_output(options.output, {options.table});
  const Selector selector = Selector::load(options.table).given(options.given);
  if (command.count("--namespace") == 0)
    options.name_space = "wavetune_" + detail::descriptor_of(selector.family()).name;
  const std::string header = detail::to_cpp_header(detail::table_of(selector), options.name_space);
  if (command.count("--output") > 0) return detail::write_file(options.output, header);
  fmt::print("{}", header);
}

}  // namespace

void add_export(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "export", "Write a table as one C++ header with no dependency", run,
                  {"export gemm.json --format cpp --namespace my::gemm -o gemm_table.hpp"});
  add_table(command, options.table);
  add_values(command, "--given", options.given, "The value of one of the table's given columns");
  command.add_option("--format", options.format, "cpp (the default)");
  command.add_option("--namespace", options.name_space,
                     "For all that the header declares (default wavetune_FAMILY)");
  add_file(command, "-o,--output", options.output, "The header (default: standard output)");
}

}  // namespace wavetune::cli
