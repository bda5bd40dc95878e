#include "moe_file/schedule.hpp"

#include <algorithm>

namespace wavetune::detail {

std::size_t config_at(const Schedule& schedule, std::int64_t tokens) {
  return std::prev(std::ranges::upper_bound(schedule, tokens, {}, &ScheduleEntry::tokens))->config;
}

std::vector<ScheduleEntry> nearest_keys(const Schedule& schedule) {
  std::vector<ScheduleEntry> keys{schedule.front()};
  for (std::size_t i = 1; i < schedule.size(); ++i) {
    // The engine changes over half way between two keys, so each mirrors the one before.
    const std::int64_t sum = 2 * schedule[i].tokens - 1;
    if (i + 1 < schedule.size() && sum - keys.back().tokens >= schedule[i + 1].tokens) {
      keys.push_back({sum - (schedule[i + 1].tokens - 1), schedule[i - 1].config});
    }
    keys.push_back({sum - keys.back().tokens, schedule[i].config});
  }
  return keys;
}

}  // namespace wavetune::detail
