#include "base/fail.hpp"
#include "cli/command.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/compiler.hpp"
#include "ops/built_in.hpp"
#include "ops/grouped_gemm/moe.hpp"
#include "select/prepared_table.hpp"
#include "store/csv.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

void compile_ahead(const Selector& selector) {
  const detail::Device& device = detail::table_of(selector).device;
  std::vector<Program> programs =
      detail::BuiltIn::of(selector, device).programs(device, selector.configs());
  if (selector.family().kind == Family::Kind::grouped_gemm) {
    for (const DataType type : {DataType::bf16, DataType::fp16}) {
      programs.push_back(detail::moe_program(detail::kDispatchKernel, type));
    }
  }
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

void run(const Arguments& arguments) {
  const Selector selector = Selector::load(arguments.text("table"));
  if (arguments.has("--compile")) compile_ahead(selector);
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

Command configs_command() {
  return {
      "configs",
      "List every config that a table can pick, as CSV",
      {table_option(),
       {"--compile", "", "For a built-in kernel: also compile them into the cache; needs no GPU",
        Option::Count::flag}},
      {"configs gemm.json", "configs gemm.json --compile"},
      run};
}

}  // namespace wavetune::cli
