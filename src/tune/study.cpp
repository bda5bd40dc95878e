#include "tune/study.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "fit/fit.hpp"
#include "fit/prior.hpp"
#include "fit/suspect_rows.hpp"
#include "select/prepared_table.hpp"
#include "tune/anchor_planner.hpp"
#include "tune/race_planner.hpp"

namespace wavetune::detail {

Study::Study(const Subject& subject, const TuneOptions& options)
    : journal_(subject, options.fresh), inputs_{subject, options, {}, journal_} {
  if (!options.prior) return;
  validate_prior(*options.prior, subject.family, subject.configs);
  inputs_.prior =
      make_selector(with_given(scaled_to(table_of(*options.prior), subject.device), {}));
}

std::vector<std::size_t> Study::candidates() const {
  // Configs with measurements come first, so that a later run adds to them, and with them the
  // prior's. The rest are shuffled, so that those that a short budget reaches are spread out.
  const std::vector<Config>& configs = inputs_.subject.configs;
  std::vector<std::size_t> order = pinned_configs(configs, inputs_.options.pins);
  Random(1).shuffle(order);
  const auto tries = journal_.recording(indices(configs.size())).tries();
  const auto in_prior =
      match_configs(configs, inputs_.prior ? inputs_.prior->configs() : std::span<const Config>());
  std::ranges::stable_partition(order, [&](std::size_t c) { return tries[c] > 0 || in_prior[c]; });
  return order;
}

void Study::admit(std::size_t config, const Resources& resources) {
  inputs_.ready.insert(std::ranges::upper_bound(inputs_.ready, config), config);
  journal_.set_resources(config, resources);
  planner_.reset();
}

bool Study::withdraw(std::size_t config) {
  if (std::erase(inputs_.ready, config) == 0) return false;
  planner_.reset();
  return true;
}

std::optional<Request> Study::ask(double seconds_left) {
  if (inputs_.ready.empty()) return std::nullopt;
  if (!planner_ && inputs_.options.model == Model::wave) {
    planner_ = std::make_unique<RacePlanner>(inputs_);
  } else if (!planner_) {
    planner_ = std::make_unique<AnchorPlanner>(inputs_);
  }
  return planner_->ask(seconds_left);
}

bool Study::tell(std::span<const double> latencies_us) {
  // A request that was made before the configs changed belongs to no plan any more.
  return planner_ && planner_->tell(latencies_us);
}

void Study::observe(const Shape& shape, std::span<const std::size_t> configs,
                    std::span<const double> latencies_us) {
  validate_shape(inputs_.subject.family, shape);
  journal_.add(shape, configs, latencies_us);
}

Table Study::fit(std::string* set_aside) const {
  Recording recording = journal_.recording(inputs_.ready);
  if (recording.trials.empty()) {
    if (inputs_.prior) return table_of(*inputs_.prior);
    reject("nothing could be measured: no shape in range fits the memory limit and the budget");
  }
  const std::string suspects = set_aside_suspect_rows(recording);
  if (set_aside != nullptr) *set_aside = suspects;
  Table table = fit_table(recording, inputs_.subject.device, inputs_.options);
  table.provenance = inputs_.subject.provenance;
  return table;
}

}  // namespace wavetune::detail
