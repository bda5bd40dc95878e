#include "keys/steps.hpp"

#include <algorithm>

namespace wavetune::detail {

std::size_t setting_at(const Steps& steps, std::int64_t tokens) {
  return std::prev(std::ranges::upper_bound(steps, tokens, {}, &Step::tokens))->setting;
}

std::vector<Step> nearest_keys(const Steps& steps) {
  std::vector<Step> keys{steps.front()};
  for (std::size_t i = 1; i < steps.size(); ++i) {
    // The engine changes over half way between two keys, so each mirrors the one before.
    const std::int64_t sum = 2 * steps[i].tokens - 1;
    if (i + 1 < steps.size() && sum - keys.back().tokens >= steps[i + 1].tokens) {
      keys.push_back({sum - (steps[i + 1].tokens - 1), steps[i - 1].setting});
    }
    keys.push_back({sum - keys.back().tokens, steps[i].setting});
  }
  return keys;
}

}  // namespace wavetune::detail
