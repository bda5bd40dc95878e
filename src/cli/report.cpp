#include "report/report.hpp"

#include <fmt/core.h>

#include "cli/comparison.hpp"
#include "cli/fitting.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

void run(const Arguments& arguments) {
  std::vector<std::string> inputs;
  for (const char* name : {"table", "recording", "--train", "--anchors"}) {
    inputs.insert(inputs.end(), arguments.all(name).begin(), arguments.all(name).end());
  }
  const std::string output = arguments.text("--output", "report.html");
  require_output(output, inputs);
  const Selector selector = Selector::load(arguments.text("table"));
  if (arguments.has("recording")) {
    const Comparison comparison = compare(selector, arguments);
    detail::write_file(output, to_html_report(selector, &comparison.recording, comparison.pickers));
  } else {
    refuse_options(arguments, {"--train", "--anchors"}, "without a recording to score on");
    detail::write_file(output, detail::to_html_report(selector, nullptr, {}));
  }
  fmt::print("wrote {}\n", output);
}

}  // namespace

Command report_command() {
  return {"report",
          "Draw a table, and how it scores, on one offline HTML page",
          with_baseline_options({table_option(),
                                 {"recording", "FILE", "Timings to draw and score on"},
                                 {"-o,--output", "FILE", "The page (default report.html)"}}),
          {"report gemm.json -o report.html",
           "report gemm.json data/h100/gemm.llm.csv.gz -o report.html"},
          run};
}

}  // namespace wavetune::cli
