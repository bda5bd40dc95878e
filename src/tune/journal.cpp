#include "tune/journal.hpp"

#include "select/shapes.hpp"
#include "store/files.hpp"
#include "store/fingerprint.hpp"
#include "store/recording_file.hpp"
#include "wavetune/error.hpp"

namespace wavetune::detail {
namespace {

std::filesystem::path journal_name(const Subject& subject) {
  const Provenance& provenance = subject.provenance;
  Fingerprint key;
  key.add(provenance.kernel).add(provenance.kernel_fingerprint).add(provenance.compiler);
  key.add(provenance.cache_policy).add(provenance.timer);
  key.add(subject.device.name).add(std::to_string(subject.device.sms));
  key.add(recording_header(subject.family, subject.configs.front()));
  return fmt::format("journals/{}-{}.csv", family_name(subject.family.kind), key.text());
}

}  // namespace

Journal::Journal(const Subject& subject, bool fresh)
    : subject_(subject),
      name_(journal_name(subject)),
      builder_(subject.family),
      resources_(subject.configs.size()) {
  start_over();
  if (subject.provenance.kernel_fingerprint.empty()) {
    opening_ = {};
  } else if (!fresh) {
    load();
  }
}

void Journal::start_over() {
  builder_ = RecordingBuilder(subject_.family);
  for (const Config& config : subject_.configs) builder_.add_config(config, {});
  opening_ = recording_header(subject_.family, subject_.configs.front());
}

void Journal::load() {
  std::optional<std::string> text = read_cached(name_);
  if (!text) return;
  text->resize(text->rfind('\n') + 1);  // A run that was killed may have torn the last line.
  try {
    parse_recording(*text, name_.string(), builder_);
    opening_ = std::move(*text);
  } catch (const InputError&) {
    start_over();
  }
}

void Journal::set_resources(std::size_t config, const Resources& resources) {
  resources_[config] = resources;
  builder_.add_config(subject_.configs[config], resources);
}

void Journal::add(const Shape& shape, std::span<const std::size_t> configs,
                  std::span<const double> latencies_us) {
  if (!opening_.empty()) {
    if (write_cached(name_, opening_)) file_.open(cache_folder() / name_, std::ios::app);
    opening_ = {};
  }
  std::string rows;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (latencies_us[i] == kSkipped) continue;
    builder_.add(shape, configs[i], latencies_us[i]);
    rows += recording_row(subject_.family, shape, subject_.configs[configs[i]],
                          subject_.configs.front(), resources_[configs[i]], latencies_us[i]);
  }
  file_ << rows << std::flush;
}

Recording Journal::recording(std::span<const std::size_t> configs) const {
  std::vector<Config> wanted;
  for (const std::size_t config : configs) wanted.push_back(subject_.configs[config]);
  return builder_.build().with_configs(wanted);
}

}  // namespace wavetune::detail
