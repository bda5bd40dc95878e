// The configs that faulted or hung, kept in the cache folder so that no later run tries them.
#pragma once

#include <filesystem>
#include <map>

#include "tune/measurer.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::detail {

struct Timeouts {
  double kernel_s = 0;
  double compile_s = 0;
};

inline Timeouts timeouts_of(const TuneOptions& options) {
  return {options.kernel_timeout_s, options.compile_timeout_s};
}

/// Each failure by its config's text. Lines that are not whole are passed over.
std::map<std::string_view, std::string_view> parse_fault_log(std::string_view text);

/// The file has a line for each config: its parameters, a tab, and its failure. Another kernel,
/// compiler, GPU or timeout has another file, and a subject without a fingerprint has none.
class FaultLog {
 public:
  FaultLog(const Subject& subject, const Timeouts& timeouts);

  /// Each config's failure.
  [[nodiscard]] std::map<std::size_t, std::string> read() const;
  /// False if it could not be kept.
  bool add(std::size_t config, const std::string& failure) const;

  [[nodiscard]] std::filesystem::path path() const;

 private:
  const Subject& subject_;
  std::filesystem::path name_;
};

/// Copies the journal and the fault log that the subject had under another fingerprint, unless it
/// has its own.
void copy_records(const Subject& subject, const Timeouts& timeouts, const std::string& fingerprint);

}  // namespace wavetune::detail
