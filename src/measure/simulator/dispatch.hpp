// The GPU's block scheduler, event by event.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

namespace wavetune::detail {

/// Deals `blocks` blocks in order, each to the slot that comes free first.
/// run(block, sm, start) gives a block's end time.
template <typename RunBlock>
void deal_blocks(std::int64_t blocks, int sms, int slots_per_sm, const RunBlock& run) {
  using FreeSlot = std::pair<double, int>;
  std::priority_queue<FreeSlot, std::vector<FreeSlot>, std::greater<>> ends;
  for (std::int64_t block = 0; block < blocks; ++block) {
    FreeSlot slot{0, static_cast<int>(block % sms)};
    if (block >= std::int64_t{sms} * slots_per_sm) {
      slot = ends.top();
      ends.pop();
    }
    ends.emplace(run(block, slot.second, slot.first), slot.second);
  }
}

}  // namespace wavetune::detail
