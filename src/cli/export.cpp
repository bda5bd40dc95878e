#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "export/cpp_header.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

void run(const Arguments& arguments) {
  if (const std::string format = arguments.text("--format", "cpp"); format != "cpp") {
    detail::reject("unknown format {}; there is only cpp", detail::quote(format));
  }
  if (arguments.has("--output"))
    require_output(arguments.text("--output"), {arguments.text("table")});
  const Selector selector = Selector::load(arguments.text("table"));
  const std::string header = detail::to_cpp_header(
      detail::table_of(selector),
      arguments.text("--namespace",
                     fmt::format("wavetune_{}", detail::family_name(selector.family().kind))));
  if (arguments.has("--output")) {
    detail::write_file(arguments.text("--output"), header);
  } else {
    fmt::print("{}", header);
  }
}

}  // namespace

Command export_command() {
  return {"export",
          "Write a table as one C++ header with no dependency",
          {table_option(),
           {"--format", "NAME", "cpp (the default)"},
           {"--namespace", "NAME", "For all that the header declares (default wavetune_FAMILY)"},
           {"-o,--output", "FILE", "The header (default: standard output)"}},
          {"export gemm.json --format cpp --namespace my::gemm -o gemm_table.hpp"},
          run};
}

}  // namespace wavetune::cli
