#include "cli/comparison.hpp"

#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"

namespace wavetune::cli {

CLI::Option* ComparisonOptions::add_to(CLI::App& command, const std::string& recording_help) {
  add_table(command, table);
  command
      .add_option("--train", train,
                  "A recording for the baselines to learn from (default: cross-validate them on "
                  "the scored one)")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command
      .add_option("--anchors", anchors,
                  "A recording of the paper's plan, for its method and ablations")
      ->type_name("FILE")
      ->allow_extra_args(false);
  return command.add_option("recording", recording, recording_help)->type_name("FILE");
}

Comparison ComparisonOptions::compare(const Selector& selector) const {
  const auto read = [&](const std::vector<std::string>& names) -> std::optional<detail::Recording> {
    if (names.empty()) return std::nullopt;
    return detail::read_recordings(std::vector<std::filesystem::path>(names.begin(), names.end()),
                                   selector.family());
  };
  Comparison comparison{read({recording}).value(), {}};
  const auto trained_on = read(train);
  const auto plan = read(anchors);

  std::vector<detail::Outcome> outcomes =
      score_picks(selector_picker(selector, comparison.recording), comparison.recording);
  const Score score = summarise(outcomes);
  if (score.shapes == 0) {
    reject("{} has no timing of the table's pick on any shape", recording);
  }
  if (score.unmeasured > 0)
    warn(fmt::format("left out {} shapes on which the pick was not measured", score.unmeasured));
  if (score.failed > 0) warn(fmt::format("the pick failed on {} shapes", score.failed));

  comparison.pickers =
      score_baselines(comparison.recording, detail::table_of(selector).device,
                      trained_on ? &*trained_on : nullptr, plan ? &*plan : nullptr);
  comparison.pickers.insert(comparison.pickers.begin(), {"table", "", std::move(outcomes)});
  return comparison;
}

}  // namespace wavetune::cli
