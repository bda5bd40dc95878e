// What an engine's file says: a setting for each number of tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace wavetune::detail {

/// A setting is an index into a list that the caller keeps.
struct Step {
  std::int64_t tokens = 1;
  std::size_t setting = 0;
};

/// Each holds from its tokens up to the next one's. They ascend, and the first is at 1.
using Steps = std::vector<Step>;

std::size_t setting_at(const Steps& steps, std::int64_t tokens);

/// Keys for an engine that takes the nearest one, and the lower of two as near. They give exactly
/// these steps, with one key for each step where that can be done and two where not.
std::vector<Step> nearest_keys(const Steps& steps);

}  // namespace wavetune::detail
