#include "tune/fault_log.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/fingerprint.hpp"
#include "base/text.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "tune/journal.hpp"

namespace wavetune::detail {
namespace {

std::string as_field(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c == '\t' || c == '\n'; }, ' ');
  return text;
}

}  // namespace

std::map<std::string_view, std::string_view> parse_fault_log(std::string_view text) {
  std::map<std::string_view, std::string_view> logged;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(line, '\t');
    if (fields.size() == 2) logged.emplace(fields[0], fields[1]);
  }
  return logged;
}

FaultLog::FaultLog(const Subject& subject, const Timeouts& timeouts)
    : subject_(subject),
      name_(fmt::format("faults/{}.txt",
                        Fingerprint()
                            .add(journal_name(subject).string())
                            .add(fmt::format("{:g} {:g}", timeouts.kernel_s, timeouts.compile_s))
                            .text())) {}

std::filesystem::path FaultLog::path() const { return cache_folder() / name_; }

std::map<std::size_t, std::string> FaultLog::read() const {
  const std::optional<std::string> text = read_cached(name_);
  if (!text) return {};
  const auto logged = parse_fault_log(*text);
  std::map<std::size_t, std::string> failures;
  for (std::size_t config = 0; config < subject_.configs.size(); ++config) {
    const auto entry = logged.find(as_field(to_string(subject_.configs[config])));
    if (entry != logged.end()) failures.emplace(config, entry->second);
  }
  return failures;
}

bool FaultLog::add(std::size_t config, const std::string& failure) const {
  if (subject_.provenance.kernel_fingerprint.empty()) return false;
  const CacheLock lock(name_.string());
  return write_cached(name_,
                      fmt::format("{}\t{}\n{}", as_field(to_string(subject_.configs[config])),
                                  as_field(failure), read_cached(name_).value_or("")));
}

void copy_records(const Subject& subject, const Timeouts& timeouts,
                  const std::string& fingerprint) {
  Subject earlier = subject;
  earlier.provenance.kernel_fingerprint = fingerprint;
  std::error_code absent_or_there;
  copy_file(cache_folder() / journal_name(earlier), cache_folder() / journal_name(subject),
            absent_or_there);
  copy_file(FaultLog(earlier, timeouts).path(), FaultLog(subject, timeouts).path(),
            absent_or_there);
}

}  // namespace wavetune::detail
