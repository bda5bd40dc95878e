// What a serving engine's MoE file says: a config for each number of tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace wavetune::detail {

/// The config is an index into a list that the caller keeps.
struct ScheduleEntry {
  std::int64_t tokens = 1;
  std::size_t config = 0;
};

/// Each entry holds from its tokens up to the next one's. They ascend, and the first is at 1.
using Schedule = std::vector<ScheduleEntry>;

std::size_t config_at(const Schedule& schedule, std::int64_t tokens);

/// Keys for an engine that takes the nearest one, and the lower of two as near. They give exactly
/// this schedule, with one key for each entry where that can be done and two where not.
std::vector<ScheduleEntry> nearest_keys(const Schedule& schedule);

}  // namespace wavetune::detail
