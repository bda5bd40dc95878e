#include "report/report.hpp"

#include "cli/comparison.hpp"
#include "store/files.hpp"

namespace wavetune::cli {
namespace {

struct Options : ComparisonOptions {
  std::string output = "report.html";
};

void run(const CLI::App& command, Options& options) {
  const std::string& output = options.output;
  for (const auto& inputs : {{options.table, options.recording}, options.train, options.anchors})
    require_output(output, inputs);
  const Selector whole = Selector::load(options.table);
  const Selector selector = whole.given(options.given);
  if (command.count("recording") > 0) {
    const Comparison comparison = options.compare(whole);
    detail::write_file(output, to_html_report(selector, &comparison.recording, comparison.pickers));
  } else {
    refuse_options(command, {"--train", "--anchors"}, "without a recording to score on");
    detail::write_file(output, detail::to_html_report(selector, nullptr, {}));
  }
  fmt::print("wrote {}\n", output);
}

}  // namespace

void add_report(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "report", "Draw a table, and how it scores, on one offline HTML page", run,
                  {"report gemm.json -o report.html",
                   "report gemm.json data/h100/gemm.llm.csv.gz -o report.html"});
  options.add_to(command, "Timings to draw and score on");
  add_file(command, "-o,--output", options.output, "The page (default report.html)");
}

}  // namespace wavetune::cli
