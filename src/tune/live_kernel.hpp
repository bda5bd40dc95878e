// The studies of one kernel's kinds of call, on one GPU model.
#pragma once

#include "tune/live_study.hpp"

namespace wavetune::detail {

/// 0 for the same kind. Each argument that differs adds up to 1, and a number that is near less.
double distance(const CallKind& a, const CallKind& b);

class LiveKernel {
 public:
  /// Without a journal, what is learned stays in memory.
  LiveKernel(int sms, std::optional<LiveJournal> journal);
  /// `kinds` must not be empty.
  explicit LiveKernel(const std::vector<FrozenKind>& kinds);

  /// A frozen kernel gives its nearest. References stay valid.
  LiveStudy& study(const CallKind& kind);
  /// Of the other kinds that can compare configs; null if there is none.
  LiveStudy* nearest(const CallKind& kind);
  /// All that are known, with or without a call in this process.
  std::vector<LiveStudy*> studies();

  /// Saves what is new, and takes over what other processes have saved. False if it cannot save.
  bool sync();

 private:
  [[nodiscard]] std::vector<CallKind> kinds() const;

  int sms_ = 0;
  bool frozen_ = false;
  std::optional<LiveJournal> journal_;
  std::map<CallKind, LiveStudy> studies_;
  /// Those of kinds that have no study yet, as fitting takes time.
  std::map<CallKind, std::vector<LiveBatch>> unused_;
};

}  // namespace wavetune::detail
