#include <nlohmann/json.hpp>

#include "cli/comparison.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::cli {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const detail::Baseline& picker) {
  const Score score = summarise(picker.outcomes);
  const auto number = [&](double value) {
    return score.shapes == 0 ? Json() : Json(std::round(value * 1e5) / 1e5);
  };
  return {{"geomean", number(score.geomean)}, {"p95", number(score.p95)},
          {"worst", number(score.worst)},     {"shapes", score.shapes},
          {"unmeasured", score.unmeasured},   {"failed", score.failed}};
}

void print_json(const detail::Table& table, const Comparison& comparison, double decision_ns) {
  Json json = json_of(comparison.pickers.front());
  json.update({{"decision_ns", std::round(decision_ns * 10) / 10},
               {"family", detail::family_name(table.family.kind)},
               {"model", detail::model_name(table)},
               {"configs", table.configs.size()}});
  for (const detail::Baseline& baseline : std::span(comparison.pickers).subspan(1)) {
    (json["baselines"][baseline.name] = json_of(baseline))["fitted_on"] = baseline.fitted_on;
  }
  fmt::print("{}\n", json.dump(2));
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

void run(const CLI::App& command, ComparisonOptions& options) {
  const Selector selector = Selector::load(options.table);
  const Comparison comparison = options.compare(selector);
  const double decision_ns =
      detail::decision_ns(comparison.selector, comparison.recording.shapes());
  if (command.count("--json") > 0) {
    print_json(detail::table_of(selector), comparison, decision_ns);
  } else {
    print_text(comparison, decision_ns);
  }
}

}  // namespace

void add_evaluate(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "evaluate", "Score a table on a recording, beside other ways to pick", run,
      {"evaluate gemm.json data/h100/gemm.llm.csv.gz --json",
       "evaluate gemm.json data/h100/gemm.llm.csv.gz --train data/h100/gemm.scatter.csv.gz "
       "--anchors data/h100/gemm.anchors.csv.gz"});
  options.add_to(command, "Timings on shapes that the table was not fitted on")->required();
  command.add_flag("--json")->description("Print JSON");
}

}  // namespace wavetune::cli
