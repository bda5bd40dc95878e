#include "tune/live_kernel.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace wavetune::detail {

double distance(const CallKind& a, const CallKind& b) {
  double total = 0;
  for (const auto& [name, ours] : a) {
    const auto theirs = b.find(name);
    if (theirs != b.end() && theirs->second == ours) continue;
    const double x = parse_number(ours).value_or(0);
    const double y = theirs == b.end() ? 0 : parse_number(theirs->second).value_or(0);
    total += x > 0 && y > 0 ? 1 - 0.9 * std::min(x, y) / std::max(x, y) : 1;
  }
  return total;
}

LiveKernel::LiveKernel(int sms, std::optional<LiveJournal> journal)
    : sms_(sms), journal_(std::move(journal)) {
  sync();
}

LiveKernel::LiveKernel(const std::vector<FrozenKind>& kinds) : frozen_(true) {
  for (const FrozenKind& frozen : kinds) studies_.try_emplace(frozen.kind, frozen);
}

std::vector<CallKind> LiveKernel::kinds() const {
  std::vector<CallKind> all;
  for (const auto& [kind, study] : studies_) all.push_back(kind);
  for (const auto& [kind, batches] : unused_) all.push_back(kind);
  return all;
}

LiveStudy& LiveKernel::study(const CallKind& kind) {
  if (frozen_) {
    const auto away = [&](const auto& entry) { return distance(kind, entry.first); };
    return std::ranges::min_element(studies_, {}, away)->second;
  }
  LiveStudy& found = studies_.try_emplace(kind, kind, sms_).first->second;
  if (const auto saved = unused_.extract(kind)) found.take_over(saved.mapped());
  return found;
}

LiveStudy* LiveKernel::nearest(const CallKind& kind) {
  std::multimap<double, CallKind> by_distance;
  for (CallKind& other : kinds()) {
    if (other != kind) by_distance.emplace(distance(kind, other), std::move(other));
  }
  for (const auto& [away, other] : by_distance) {
    if (LiveStudy& found = study(other); found.can_compare()) return &found;
  }
  return nullptr;
}

std::vector<LiveStudy*> LiveKernel::studies() {
  std::vector<LiveStudy*> all;
  for (const CallKind& kind : kinds()) all.push_back(&study(kind));
  return all;
}

bool LiveKernel::sync() {
  if (journal_) {
    for (LiveBatch& batch : journal_->read_new()) unused_[batch.kind].push_back(std::move(batch));
  }
  bool saved = true;
  for (auto& [kind, known] : studies_) {
    const LiveBatch batch = known.take_unsaved();
    const bool news = !batch.timings.empty() || !batch.calls.empty();
    if (journal_ && news) saved = journal_->add(batch) && saved;
    if (unused_.contains(kind)) study(kind);
  }
  return saved;
}

}  // namespace wavetune::detail
