#include "fit/fit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "family/shapes.hpp"
#include "fit/class_fit.hpp"
#include "fit/far_wins.hpp"
#include "fit/portfolio.hpp"
#include "fit/prior.hpp"
#include "fit/scoring.hpp"
#include "fit/suspect_rows.hpp"
#include "fit/wave_fit.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostWaves = 1024;
/// Fewer shapes lean on a prior. For a part of a recording, that is the table of the largest part.
constexpr std::size_t kFewShapes = 40;

/// The recording without the configs that the pins rule out.
Recording with_pins(const Recording& recording, const Config& pins) {
  if (pins.entries().empty()) return recording;
  std::vector<Config> kept;
  for (const std::size_t c : pinned_configs(recording.configs, pins))
    kept.push_back(recording.configs[c]);
  return recording.with_configs(kept);
}

/// 1 for each trial; those in the workload together weigh as much again as all the trials do.
std::vector<double> trial_weights(const Recording& recording, const Workload& workload) {
  std::map<Shape, double> weight_of;
  double total = 0;
  for (const WeightedShape& entry : workload) {
    weight_of[entry.shape] += entry.weight;
    total += entry.weight;
  }
  std::vector<double> weights;
  for (const Trial& trial : recording.trials) {
    const auto found = weight_of.find(trial.shape);
    const double share = found == weight_of.end() ? 0 : found->second / total;
    weights.push_back(1 + share * static_cast<double>(recording.trials.size()));
  }
  return weights;
}

/// `assumed` has the weights of the shapes that were not measured.
void fit_wave(Table& table, const Recording& all, const FitOptions& options,
              const ShapeWeights& assumed) {
  const Recording recording = with_contenders(all, kContenderSlowdown);
  std::vector<double> weights = trial_weights(recording, options.workload);
  for (std::size_t t = 0; t < weights.size(); ++t) {
    if (const auto found = assumed.find(recording.trials[t].shape); found != assumed.end())
      weights[t] = found->second;
  }
  std::vector<core::Curve> curves = fit_curves(recording, table.device, weights);
  if (const auto wins = far_wins(recording, curves); !wins.empty()) {
    curves = fit_curves(with_assumed_losses(recording, wins), table.device, weights);
    // A curve may not bend that far. Unless most are like that, its config goes.
    const std::vector<Config> modest = modest_configs(recording, far_wins(recording, curves));
    if (modest.size() < curves.size() && 2 * modest.size() > curves.size()) {
      return fit_wave(table, recording.with_configs(modest), options, assumed);
    }
  }
  Portfolio portfolio = choose_portfolio(recording, curves, weights, options.max_configs);
  for (const std::size_t c : portfolio.configs) table.configs.push_back(recording.configs[c]);
  table.model = std::move(portfolio.model);
}

Table fit_classes(Recording recording, const Device& device, const FitOptions& options) {
  // Classes are judged on measured shapes alone, unless those are too few to find the prior's
  // again.
  const bool inherits = options.prior && recording.trials.size() < kFewShapes &&
                        classes_of(table_of(*options.prior)).size() > 1;
  const ShapeWeights inherited =
      inherits ? add_prior_trials(recording, *options.prior, device, true) : ShapeWeights();
  const auto fit_plain = [&](Recording part) {
    const ShapeWeights assumed = options.prior && !inherits
                                     ? add_prior_trials(part, *options.prior, device, false)
                                     : inherited;
    Table table{.family = spanning(part.family, part.shapes()), .device = device};
    fit_wave(table, part, options, assumed);
    return table;
  };
  return fit_in_classes(recording, fit_plain, options.max_configs);
}

Table fit_paper(const Recording& recording, const Device& device, const FitOptions& options,
                BilinearForm form) {
  Table table{.family = spanning(recording.family, recording.shapes()), .device = device};
  BilinearModel model = fit_bilinear(recording, device.sms, options.waves,
                                     loop_anchors(options, recording.family), form);
  std::map<int, int> kept_as;
  for (BilinearModel::Macro& macro : model.macros) {
    for (int& config : macro.micro) {
      const auto [entry, is_new] = kept_as.emplace(config, table.configs.size());
      if (is_new) table.configs.push_back(recording.configs[config]);
      config = entry->second;
    }
  }
  table.model = std::move(model);
  return table;
}

}  // namespace

void validate_options(const FitOptions& options, const Family& family) {
  if (options.max_configs < 1) reject("the most configs to keep must be at least 1");
  if (options.waves < 1 || options.waves > kMostWaves) {
    reject("the number of waves must be from 1 to {}, not {}", kMostWaves, options.waves);
  }
  if (options.prior && options.model != Model::wave) reject("the paper's model takes no prior");
  if (options.loop_anchors.size() > 64) reject("there can be at most 64 loop anchors");
  for (const double anchor : options.loop_anchors) {
    if (!(anchor >= 1 && anchor <= 1e6))
      reject("a loop anchor must be from 1 to 10^6, not {}", anchor);
  }
  double total = 0;
  for (const WeightedShape& entry : options.workload) {
    validate_shape(family, entry.shape);
    if (!(entry.weight >= 0))
      reject("a shape's weight must not be negative, as {} is", entry.weight);
    total += entry.weight;
  }
  if (!options.workload.empty() && !(total > 0 && std::isfinite(total))) {
    reject("the shapes' weights must have a finite sum above 0, not {}", total);
  }
}

const std::vector<double>& loop_anchors(const FitOptions& options, const Family& family) {
  return options.loop_anchors.empty() ? descriptor_of(family).loop_anchors : options.loop_anchors;
}

std::vector<std::size_t> pinned_configs(std::span<const Config> configs, const Config& pins) {
  std::vector<std::size_t> left = indices(configs.size());
  for (const auto& pin : pins.entries()) {
    std::set<Config::Value> offered;
    for (const std::size_t c : left) {
      if (const Config::Value* value = configs[c].find(pin.first)) offered.insert(*value);
    }
    std::vector<std::string> choices;
    if (offered.empty()) {
      for (const auto& entry : configs.front().entries()) choices.push_back(entry.first);
      reject("cannot pin {}: the parameters are {}", quote(pin.first), fmt::join(choices, ", "));
    }
    if (!offered.contains(pin.second)) {
      for (const Config::Value& value : offered) choices.push_back(to_string(value));
      reject("no config{} has {}={}; choose from {}", left.size() < configs.size() ? " left" : "",
             pin.first, to_string(pin.second), fmt::join(choices, ", "));
    }
    std::erase_if(left, [&](std::size_t c) { return *configs[c].find(pin.first) != pin.second; });
  }
  return left;
}

Table fit_table(const Recording& recording, const Device& device, const FitOptions& options,
                BilinearForm form) {
  validate_options(options, recording.family);
  const Recording pinned = with_pins(recording, options.pins);
  if (std::ranges::none_of(pinned.trials,
                           [](const Trial& trial) { return trial.best().has_value(); })) {
    reject("there is nothing to fit: no config ran on any shape");
  }
  if (options.prior) validate_prior(*options.prior, pinned.family, pinned.configs);
  if (options.model == Model::wave) return fit_classes(pinned, device, options);
  return fit_paper(pinned, device, options, form);
}

Table fit_and_cross_validate(std::span<const GivenPart> parts, const Device& device,
                             const FitOptions& options, const FitProgress& progress) {
  const bool has_given = !parts.front().given.entries().empty();
  if (has_given && options.model != Model::wave) reject("the paper's model takes no given columns");
  Table whole;
  std::optional<Selector> largest;
  std::vector<Shape> shapes;
  std::vector<Outcome> outcomes;
  std::size_t fits_done = 0;
  for (const GivenPart& part : parts) {
    Recording pinned = with_pins(part.recording, options.pins);
    if (const std::string rows = set_aside_suspect_rows(pinned); !rows.empty()) log_warning(rows);
    FitOptions own = options;
    if (own.prior && !given_columns(table_of(*own.prior)).empty())
      own.prior = own.prior->given(part.given);
    if (!own.prior && pinned.trials.size() < kFewShapes) own.prior = largest;
    Table table = fit_table(pinned, device, own);
    const auto learn = [&](const Recording& rest) {
      if (progress) progress(++fits_done, kFolds * parts.size() + 1);
      return table_picker(fit_table(rest, device, own), pinned);
    };
    std::ranges::copy(cross_validate(pinned, learn), std::back_inserter(outcomes));
    if (!has_given) {
      whole = std::move(table);
      break;
    }
    if (!largest) {
      largest = make_selector(table);
      whole.model = ClassModel();
    }
    add_classes(whole, table, part.given, {});
    std::ranges::copy(pinned.shapes(), std::back_inserter(shapes));
  }
  if (has_given) {
    whole.family = spanning(parts.front().recording.family, shapes);
    whole.device = device;
  }
  if (const std::string classes = describe_classes(whole); !classes.empty()) log_warning(classes);
  if (const Score score = summarise(outcomes); score.shapes > 0) {
    whole.held_out = score;
    whole.held_out_method = "5-fold cross-validation over shapes";
  }
  return whole;
}

}  // namespace wavetune::detail
