#include <fmt/core.h>

#include "base/text.hpp"
#include "cli/comparison.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::cli {
namespace {

std::string score_fields(const Score& score) {
  const auto number = [&](double value) {
    return score.shapes == 0 ? "null" : fmt::format("{:.5f}", value);
  };
  return fmt::format(
      R"("geomean": {}, "p95": {}, "worst": {}, "shapes": {}, "unmeasured": {}, "failed": {})",
      number(score.geomean), number(score.p95), number(score.worst), score.shapes, score.unmeasured,
      score.failed);
}

/// Every string in it is one of the program's own words, so none needs escaping.
void print_json(const detail::Table& table, const Comparison& comparison, double decision_ns) {
  std::vector<std::string> baselines;
  for (const detail::Baseline& baseline : std::span(comparison.pickers).subspan(1)) {
    baselines.push_back(fmt::format(R"(    "{}": {{{}, "fitted_on": "{}"}})", baseline.name,
                                    score_fields(summarise(baseline.outcomes)),
                                    baseline.fitted_on));
  }
  fmt::print("{{\n  {},\n", score_fields(summarise(comparison.pickers.front().outcomes)));
  fmt::print(R"(  "decision_ns": {:.1f}, "family": "{}", "model": "{}", "configs": {},)",
             decision_ns, detail::family_name(table.family.kind), detail::model_name(table),
             table.configs.size());
  fmt::print("\n  \"baselines\": {{\n{}\n  }}\n}}\n", detail::join(baselines, ",\n"));
}

void print_text(const Comparison& comparison, double decision_ns) {
  std::vector<std::vector<std::string>> rows{
      {"slowdown of", "geomean", "p95", "worst", "shapes", "fitted on"}};
  for (const detail::Baseline& picker : comparison.pickers) {
    const Score score = summarise(picker.outcomes);
    const auto number = [&](double value) {
      return score.shapes == 0 ? "-" : fmt::format("{:.3f}", value);
    };
    rows.push_back({picker.name, number(score.geomean), number(score.p95), number(score.worst),
                    std::to_string(score.shapes), picker.fitted_on});
  }
  fmt::print("{}one decision takes {:.0f} ns\n", aligned(rows), decision_ns);
}

void run(const Arguments& arguments) {
  const Selector selector = Selector::load(arguments.text("table"));
  const Comparison comparison = compare(selector, arguments);
  const double decision_ns = detail::decision_ns(selector, comparison.recording.shapes());
  if (arguments.has("--json")) {
    print_json(detail::table_of(selector), comparison, decision_ns);
  } else {
    print_text(comparison, decision_ns);
  }
}

}  // namespace

Command evaluate_command() {
  return {"evaluate",
          "Score a table on a recording, beside other ways to pick",
          with_baseline_options(
              {table_option(),
               {"recording", "FILE", "Timings on shapes that the table was not fitted on",
                Option::Count::one, true},
               {"--json", "", "Print JSON", Option::Count::flag}}),
          {"evaluate gemm.json data/h100/gemm.llm.csv.gz --json",
           "evaluate gemm.json data/h100/gemm.llm.csv.gz --train data/h100/gemm.scatter.csv.gz "
           "--anchors data/h100/gemm.anchors.csv.gz"},
          run};
}

}  // namespace wavetune::cli
