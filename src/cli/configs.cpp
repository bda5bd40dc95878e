#include "cli/options.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/compiler.hpp"
#include "ops/tables.hpp"
#include "select/prepared_table.hpp"
#include "store/csv.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

struct Options {
  std::string table;
  bool compile = false;
};

void compile_ahead(const Selector& selector) {
  const detail::Device& device = detail::table_of(selector).device;
  const detail::OpTable table = detail::read_op_table(selector, device);
  const std::vector<Program> programs = table.op->programs(table.target, table.selector.configs());
  {
    ProgressBar bar;
    std::size_t done = 0;
    detail::compile_in_parallel(programs, device.architecture,
                                [&](std::size_t index, const detail::Failure& failure) {
                                  if (failure)
                                    detail::fail("{}: {}", programs[index].entry, failure.reason);
                                  bar.show("compiling", ++done, programs.size());
                                  return true;
                                });
  }
  note(fmt::format("{} kernels are ready in {}", programs.size(), detail::cache_folder().string()));
}

void run(const CLI::App& /*command*/, Options& options) {
  const Selector selector = Selector::load(options.table);
  if (options.compile) compile_ahead(selector);
  std::vector<std::string> cells;
  detail::append_names(cells, selector.configs().front());
  fmt::print("{}", detail::csv_row(cells));
  for (const Config& config : selector.configs()) {
    cells.clear();
    detail::append_values(cells, config, selector.configs().front());
    fmt::print("{}", detail::csv_row(cells));
  }
}

}  // namespace

void add_configs(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "configs", "List every config that a table can pick, as CSV", run,
                  {"configs gemm.json", "configs gemm.json --compile"});
  add_table(command, options.table);
  command.add_flag("--compile", options.compile,
                   "For a built-in kernel: also compile them into the cache; needs no GPU");
}

}  // namespace wavetune::cli
