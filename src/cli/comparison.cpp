#include "cli/comparison.hpp"

#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"

namespace wavetune::cli {

CLI::Option* ComparisonOptions::add_to(CLI::App& command, const std::string& recording_help) {
  add_table(command, table);
  add_file(command, "--train", train,
           "A recording for the baselines to learn from (default: cross-validate them on "
           "the scored one)")
      ->allow_extra_args(false);
  add_file(command, "--anchors", anchors,
           "A recording of near-square grids, for the paper's method and its ablations")
      ->allow_extra_args(false);
  add_values(command, "--given", given, "The value of one of the table's given columns");
  return add_file(command, "recording", recording, recording_help);
}

Comparison ComparisonOptions::compare(const Selector& selector) const {
  const detail::Table& scored = detail::table_of(selector);
  const auto read = [&](const std::vector<std::string>& names) {
    const std::vector<std::filesystem::path> paths(names.begin(), names.end());
    return names.empty() ? std::vector<detail::GivenPart>()
                         : detail::read_given_parts(paths, scored.family, given_columns(scored));
  };
  std::vector<detail::GivenPart> parts = read({recording});
  std::erase_if(parts,
                [&](const auto& part) { return !given.entries().empty() && part.given != given; });
  if (parts.empty()) reject("{} has no rows with {}", recording, quote(to_string(given)));
  const std::vector<detail::GivenPart> trained_on = read(train);
  const std::vector<detail::GivenPart> plans = read(anchors);

  Comparison comparison{parts.front().recording,
                        selector.given(parts.front().given),
                        {{"table", "", score_parts(selector, parts, recording)}}};
  for (const detail::GivenPart& part : parts) {
    const auto like = [&](const std::vector<detail::GivenPart>& others) {
      const auto found = std::ranges::find(others, part.given, &detail::GivenPart::given);
      return found == others.end() ? nullptr : &found->recording;
    };
    for (const detail::Baseline& picker :
         score_baselines(part.recording, scored.device, like(trained_on), like(plans))) {
      const auto known =
          std::ranges::find(comparison.pickers, picker.name, &detail::Baseline::name);
      if (known == comparison.pickers.end()) {
        comparison.pickers.push_back(picker);
      } else {
        std::ranges::copy(picker.outcomes, std::back_inserter(known->outcomes));
      }
    }
  }
  const Score score = summarise(comparison.pickers.front().outcomes);
  if (score.unmeasured > 0)
    warn(fmt::format("left out {} shapes on which the pick was not measured", score.unmeasured));
  if (score.failed > 0) warn(fmt::format("the pick failed on {} shapes", score.failed));
  return comparison;
}

}  // namespace wavetune::cli
