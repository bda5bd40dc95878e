#include "fit/baselines.hpp"

#include <algorithm>

#include "fit/fit.hpp"
#include "fit/nearness.hpp"

namespace wavetune::detail {
namespace {

/// The config with the lowest mean log slowdown; a hole or a failure counts as ten times the best.
Picker fixed_config(const Recording& train, const Recording& scored) {
  const double missing = std::log(10.0);
  std::vector<double> gains(train.configs.size());
  for (const Trial& trial : train.trials) {
    const auto best = trial.best();
    for (const Timing& timing : trial.timings) {
      if (!timing.failed())
        gains[timing.config] += missing - std::log(timing.latency_us / best->latency_us);
    }
  }
  const auto config =
      match_configs(train.configs, scored.configs)[std::ranges::max_element(gains) - gains.begin()];
  return [config](const Shape&) { return config; };
}

/// The best config of the profiled shape that is nearest in the logs of its dimensions.
Picker nearest_shape(const Recording& train, const Recording& scored) {
  using Known = std::pair<std::vector<double>, std::optional<std::size_t>>;
  const auto matches = match_configs(train.configs, scored.configs);
  std::vector<Known> known;
  for (const Trial& trial : train.trials) {
    if (const auto best = trial.best()) {
      known.emplace_back(log_point(train.family, trial.shape), matches[best->config]);
    }
  }
  return [family = train.family, known = std::move(known)](const Shape& shape) {
    const std::vector<double> here = log_point(family, shape);
    const auto nearest = std::ranges::min_element(
        known, {}, [&](const Known& there) { return squared_distance(here, there.first); });
    return nearest == known.end() ? std::nullopt : nearest->second;
  };
}

}  // namespace

std::vector<Baseline> score_baselines(const Recording& scored, const Device& device,
                                      const Recording* train, const Recording* anchors) {
  std::vector<Baseline> baselines;
  const auto add = [&](const char* name, const Recording* source, const auto& learn) {
    if (source == nullptr) {
      baselines.push_back({name, "cross-validation", cross_validate(scored, learn)});
    } else {
      baselines.push_back(
          {name, source == train ? "train" : "anchors", score_picks(learn(*source), scored)});
    }
  };
  add("fixed", train, [&](const Recording& part) { return fixed_config(part, scored); });
  add("nearest", train, [&](const Recording& part) { return nearest_shape(part, scored); });

  FitOptions paper;
  paper.model = Model::bilinear;
  for (const auto& variant : {std::pair{"step_only", BilinearForm::step_only},
                              {"linear_only", BilinearForm::linear_only},
                              {"paper", BilinearForm::whole}}) {
    add(variant.first, anchors != nullptr ? anchors : train, [&](const Recording& part) {
      return table_picker(fit_table(part, device, paper, variant.second), scored);
    });
  }

  Baseline& oracle = baselines.emplace_back(Baseline{"oracle", "", {}});
  for (std::size_t t = 0; t < scored.trials.size(); ++t) {
    if (const auto best = scored.trials[t].best()) oracle.outcomes.push_back({t, best, *best});
  }
  return baselines;
}

}  // namespace wavetune::detail
