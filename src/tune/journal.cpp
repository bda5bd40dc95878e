#include "tune/journal.hpp"

#include "base/fingerprint.hpp"
#include "family/shapes.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "wavetune/error.hpp"

namespace wavetune::detail {

std::filesystem::path journal_name(const Subject& subject) {
  const Provenance& provenance = subject.provenance;
  Fingerprint key;
  key.add(provenance.kernel).add(provenance.kernel_fingerprint).add(provenance.compiler);
  key.add(provenance.cache_policy).add(provenance.timer);
  key.add(chip_name(subject.device));
  key.add(recording_header(subject.family, subject.configs.front()));
  return fmt::format("journals/{}-{}.csv", family_name(subject.family.kind), key.text());
}

Journal::Journal(const Subject& subject, bool fresh)
    : subject_(subject),
      name_(journal_name(subject)),
      builder_(subject.family),
      resources_(subject.configs.size()),
      opening_(recording_header(subject.family, subject.configs.front())),
      kept_(!subject.provenance.kernel_fingerprint.empty()) {
  for (const Config& config : subject.configs) builder_.add_config(config, {});
  if (kept_ && !fresh) load();
}

void Journal::load() {
  std::optional<std::string> text = read_cached(name_);
  if (!text) return;
  const bool torn = !text->ends_with('\n');  // As a run that was killed may leave it.
  text->resize(text->rfind('\n') + 1);
  try {
    parse_recording(*text, name_.string(), builder_);
    opening_ = torn ? std::move(*text) : "";
  } catch (const InputError&) {
    // The rows before the damage still count.
    opening_ = to_csv(builder_.build());
  }
}

void Journal::set_resources(std::size_t config, const Resources& resources) {
  resources_[config] = resources;
  builder_.add_config(subject_.configs[config], resources);
}

void Journal::add(const Shape& shape, std::span<const std::size_t> configs,
                  std::span<const double> latencies_us) {
  std::string rows;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (latencies_us[i] == kSkipped) continue;
    added_.insert(shape);
    builder_.add(shape, configs[i], latencies_us[i]);
    rows += recording_row(subject_.family, shape, subject_.configs[configs[i]],
                          subject_.configs.front(), resources_[configs[i]], latencies_us[i]);
  }
  if (!kept_) return;
  // After a failure nothing more is written, so that only the last line can be torn.
  kept_ = opening_.empty() ? append_cached(name_, rows) : write_cached(name_, opening_ + rows);
  opening_ = {};
}

void Journal::correct(std::span<const Correction> corrections) {
  std::map<Shape, std::map<std::size_t, double>> better_us;
  for (const auto& [shape, configs, latencies_us] : corrections) {
    for (std::size_t i = 0; i < configs.size(); ++i) {
      if (latencies_us[i] != kSkipped) better_us[shape][configs[i]] = latencies_us[i];
    }
  }
  const Recording old = builder_.build();
  builder_ = RecordingBuilder(subject_.family);
  for (std::size_t c = 0; c < old.configs.size(); ++c) {
    builder_.add_config(old.configs[c], old.resources[c]);
  }
  for (const Trial& trial : old.trials) {
    const std::map<std::size_t, double>& better = better_us[trial.shape];
    for (const Timing& timing : trial.timings) {
      const auto found = better.find(timing.config);
      builder_.add(trial.shape, timing.config,
                   found == better.end() ? timing.latency_us : found->second);
    }
  }
  if (kept_) kept_ = write_cached(name_, to_csv(builder_.build()));
}

Recording Journal::recording(std::span<const std::size_t> configs) const {
  std::vector<Config> wanted;
  for (const std::size_t config : configs) wanted.push_back(subject_.configs[config]);
  return builder_.build().with_configs(wanted);
}

}  // namespace wavetune::detail
