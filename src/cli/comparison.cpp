#include "cli/comparison.hpp"

#include "base/fail.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"

namespace wavetune::cli {

std::vector<Option> with_baseline_options(std::vector<Option> options) {
  options.insert(options.end(), {{"--train", "FILE",
                                  "A recording for the baselines to learn from (default: "
                                  "cross-validate them on the scored one)",
                                  Option::Count::many},
                                 {"--anchors", "FILE",
                                  "A recording of the paper's plan, for its method and ablations",
                                  Option::Count::many}});
  return options;
}

Comparison compare(const Selector& selector, const Arguments& arguments) {
  const auto read = [&](const char* name) -> std::optional<detail::Recording> {
    if (!arguments.has(name)) return std::nullopt;
    const std::vector<std::filesystem::path> paths(arguments.all(name).begin(),
                                                   arguments.all(name).end());
    return detail::read_recordings(paths, selector.family());
  };
  Comparison comparison{read("recording").value(), {}};
  const auto train = read("--train");
  const auto anchors = read("--anchors");

  std::vector<detail::Outcome> outcomes =
      judge(selector_picker(selector, comparison.recording), comparison.recording);
  const Score score = summarise(outcomes);
  if (score.shapes == 0) {
    detail::reject("{} has no timing of the table's pick on any shape",
                   arguments.text("recording"));
  }
  if (score.unmeasured > 0)
    warn(fmt::format("left out {} shapes on which the pick was not measured", score.unmeasured));
  if (score.failed > 0) warn(fmt::format("the pick failed on {} shapes", score.failed));

  comparison.pickers = judge_baselines(comparison.recording, detail::table_of(selector).device,
                                       train ? &*train : nullptr, anchors ? &*anchors : nullptr);
  comparison.pickers.insert(comparison.pickers.begin(), {"table", "", std::move(outcomes)});
  return comparison;
}

}  // namespace wavetune::cli
