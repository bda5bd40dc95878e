#include "store/recording.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

std::vector<Config::Entry> sorted_entries(const Config& config) {
  std::vector<Config::Entry> entries = config.entries();
  std::ranges::sort(entries);
  return entries;
}

std::vector<Timing> medians(std::vector<Timing> timings) {
  std::ranges::stable_sort(timings, {}, &Timing::config);
  std::vector<Timing> combined;
  for (auto first = timings.begin(); first != timings.end();) {
    std::vector<double> repeats;
    const std::uint32_t config = first->config;
    for (; first != timings.end() && first->config == config; ++first) {
      repeats.push_back(first->latency_us);
    }
    combined.push_back({config, static_cast<float>(median(std::move(repeats)))});
  }
  return combined;
}

}  // namespace

std::optional<Timing> Trial::find(std::size_t config) const {
  const auto found = std::ranges::lower_bound(timings, config, {}, &Timing::config);
  if (found == timings.end() || found->config != config) return std::nullopt;
  return *found;
}

std::optional<Timing> Trial::best() const {
  const auto found = std::ranges::min_element(timings, {}, &Timing::latency_us);
  if (found == timings.end() || found->failed()) return std::nullopt;
  return *found;
}

std::size_t Recording::rows() const {
  std::size_t count = 0;
  for (const Trial& trial : trials) count += trial.timings.size();
  return count;
}

std::vector<Shape> Recording::shapes() const {
  std::vector<Shape> all;
  all.reserve(trials.size());
  for (const Trial& trial : trials) all.push_back(trial.shape);
  return all;
}

std::vector<std::size_t> Recording::tries() const {
  std::vector<std::size_t> counts(configs.size());
  for (const Trial& trial : trials) {
    for (const Timing& timing : trial.timings) ++counts[timing.config];
  }
  return counts;
}

Recording Recording::with_trials(const std::function<bool(std::size_t)>& keep) const {
  Recording part{family, configs, resources, {}};
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (keep(i)) part.trials.push_back(trials[i]);
  }
  return part;
}

Recording Recording::with_configs(std::span<const Config> wanted) const {
  Recording part{family, {wanted.begin(), wanted.end()}, std::vector<Resources>(wanted.size()), {}};
  const auto new_index = match_configs(configs, wanted);
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (new_index[i]) part.resources[*new_index[i]] = resources[i];
  }
  for (const Trial& trial : trials) {
    Trial kept{trial.shape, {}};
    for (const Timing& timing : trial.timings) {
      if (const auto index = new_index[timing.config]) {
        kept.timings.push_back({static_cast<std::uint32_t>(*index), timing.latency_us});
      }
    }
    std::ranges::sort(kept.timings, {}, &Timing::config);
    if (!kept.timings.empty()) part.trials.push_back(std::move(kept));
  }
  return part;
}

std::vector<GivenPart> split_by_given(Recording recording, std::span<const std::string> given) {
  std::vector<GivenPart> parts;
  if (given.empty()) {
    parts.push_back({{}, std::move(recording)});
    return parts;
  }
  std::map<std::vector<Config::Entry>, std::vector<Config>> configs_of;
  for (const Config& config : recording.configs) {
    std::vector<Config::Entry> values;
    for (const std::string& name : given) values.emplace_back(name, *config.find(name));
    configs_of[values].push_back(config);
  }
  for (const auto& [values, configs] : configs_of) {
    GivenPart& part = parts.emplace_back(GivenPart{{}, recording.with_configs(configs)});
    for (const auto& [name, value] : values) part.given.set(name, value);
    for (Config& config : part.recording.configs) {
      Config chosen;
      for (const auto& [name, value] : config.entries()) {
        if (part.given.find(name) == nullptr) chosen.set(name, value);
      }
      config = std::move(chosen);
    }
  }
  std::ranges::stable_sort(parts, std::greater{},
                           [](const GivenPart& part) { return part.recording.trials.size(); });
  return parts;
}

std::vector<std::optional<std::size_t>> match_configs(std::span<const Config> configs,
                                                      std::span<const Config> among) {
  std::map<std::vector<Config::Entry>, std::size_t> index_of;
  for (std::size_t i = 0; i < among.size(); ++i) index_of.emplace(sorted_entries(among[i]), i);
  std::vector<std::optional<std::size_t>> matches;
  for (const Config& config : configs) {
    const auto found = index_of.find(sorted_entries(config));
    matches.push_back(found == index_of.end() ? std::nullopt : std::optional(found->second));
  }
  return matches;
}

RecordingBuilder::RecordingBuilder(Family family) : recording_{std::move(family), {}, {}, {}} {}

std::size_t RecordingBuilder::add_config(const Config& config, const Resources& resources) {
  const auto [entry, is_new] = config_of_.emplace(sorted_entries(config), configs().size());
  if (is_new) {
    recording_.configs.push_back(config);
    recording_.resources.emplace_back();
  }
  // A compiler may specialise a config by shape; the hungriest version sets the residency.
  Resources& known = recording_.resources[entry->second];
  known = {std::max(known.registers, resources.registers),
           std::max(known.shared_bytes, resources.shared_bytes),
           std::max(known.wave_blocks, resources.wave_blocks)};
  return entry->second;
}

void RecordingBuilder::add(const Shape& shape, std::size_t config, double latency_us) {
  std::vector<Trial>& trials = recording_.trials;
  if (trials.empty() || trials[last_trial_].shape != shape) {
    const auto [entry, is_new] = trial_of_.emplace(shape, trials.size());
    if (is_new) trials.push_back({shape, {}});
    last_trial_ = entry->second;
  }
  trials[last_trial_].timings.push_back(
      {static_cast<std::uint32_t>(config), static_cast<float>(latency_us)});
}

Recording RecordingBuilder::build() const {
  Recording recording = recording_;
  for (Trial& trial : recording.trials) trial.timings = medians(std::move(trial.timings));
  return recording;
}

}  // namespace wavetune::detail
