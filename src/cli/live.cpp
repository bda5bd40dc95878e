#include <fmt/ranges.h>

#include <set>

#include "cli/options.hpp"
#include "store/files.hpp"
#include "tune/live_kernel.hpp"

namespace wavetune::cli {
namespace {

using detail::LiveStudy;

struct Options {
  std::vector<std::string> kernels;
  std::string folder;
};

/// The arguments in which a kind of call differs from any other of its kernel.
std::string what_sets_apart(const LiveStudy& study, const std::vector<LiveStudy*>& all) {
  std::vector<std::string> parts;
  for (const auto& entry : study.kind()) {
    const auto shares = [&](const LiveStudy* other) {
      return std::ranges::count(other->kind(), entry) > 0;
    };
    if (!std::ranges::all_of(all, shares)) parts.push_back(entry.first + '=' + entry.second);
  }
  return fmt::to_string(fmt::join(parts, " "));
}

std::vector<std::string> row_of(const detail::LiveSubject& subject, const LiveStudy& study) {
  const LiveStudy::Summary summary = study.summary();
  return {subject.kernel,
          detail::short_name(subject.device),
          summary.learned ? "learned" : "learning",
          summary.by_buckets ? "buckets" : "waves",
          std::to_string(summary.timings),
          fmt::format("{}/{}", summary.timed_configs, summary.configs),
          std::to_string(summary.winners),
          fmt::format("{:.2f}x", summary.over_first),
          fmt::format("{:.2f}x", summary.over_single)};
}

void freeze(const detail::LiveSubject& subject, const std::vector<LiveStudy*>& studies,
            const std::filesystem::path& folder) {
  std::vector<detail::FrozenKind> kinds;
  for (const LiveStudy* study : studies) {
    if (study->can_compare()) kinds.push_back(study->freeze());
  }
  if (kinds.empty()) {
    warn(fmt::format("{} is not frozen, as only one of its configs was timed", subject.kernel));
    return;
  }
  std::error_code shown_by_writing;
  std::filesystem::create_directories(folder, shown_by_writing);
  detail::write_file(folder / subject.table_name(), frozen_table_text(subject, kinds));
  note(fmt::format("wrote {}", (folder / subject.table_name()).string()));
}

void run(const CLI::App& command, Options& options) {
  // Of the journals that different compilers have left, the newest counts.
  std::map<std::string, detail::LiveJournal> journals;
  std::set<std::string> missing(options.kernels.begin(), options.kernels.end());
  for (const std::filesystem::path& path : detail::LiveJournal::paths()) {
    const auto journal = detail::LiveJournal::open(path);
    if (!journal) continue;
    const detail::LiveSubject& subject = journal->subject();
    if (!options.kernels.empty() && std::ranges::count(options.kernels, subject.kernel) == 0) {
      continue;
    }
    missing.erase(subject.kernel);
    journals.insert_or_assign(subject.table_name(), *journal);
  }
  const std::string cache = detail::cache_folder().string();
  if (!missing.empty()) reject("{} has no timings in {}", quote(*missing.begin()), cache);
  const bool freezes = command.count("--freeze") > 0;
  if (journals.empty()) {
    const std::string message = fmt::format("no kernel has learned from live calls in {}", cache);
    if (freezes) reject("{}", message);
    note(message);
    return;
  }

  std::vector<std::vector<std::string>> rows{{"kernel", "gpu", "state", "model", "timed calls",
                                              "configs timed", "picked", "over first",
                                              "over one config", "kind of call"}};
  for (const auto& [name, journal] : journals) {
    detail::LiveKernel kernel(journal.subject().device.sms, journal);
    const std::vector<LiveStudy*> studies = kernel.studies();
    for (const LiveStudy* study : studies) {
      rows.push_back(row_of(journal.subject(), *study));
      rows.back().push_back(what_sets_apart(*study, studies));
    }
    if (freezes) freeze(journal.subject(), studies, options.folder);
  }
  fmt::print("{}", aligned(rows));
}

}  // namespace

void add_live(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "live", "Show what Triton kernels have learned from their live calls, or freeze it", run,
      {"live", "live chunk_fwd_kernel_o --freeze my_package/wavetune_tables"});
  command.add_option("kernels", options.kernels, "Only the kernels with these names");
  command.add_option("--freeze", options.folder, "Write tables that never explore to this folder")
      ->type_name("FOLDER");
}

}  // namespace wavetune::cli
