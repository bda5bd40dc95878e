// Instructions that pass values between the lanes of a whole warp.
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

using U32 = std::uint32_t;

/// Each lane's result is function(all lanes' values of the second operand, ...).
template <typename Action>
Instruction exchange(const Statement& s, Action function) {
  return {[=, to = s.slot(0), from = s.slot(1)](Warp& warp, Mask lanes) {
            const Values values = warp.slots[from];
            for_lanes(lanes, [&](U32 lane) { warp.set(to, lane, function(values, warp, lane)); });
          },
          true};
}

Instruction shuffle(const Statement& s) {
  return exchange(s, [way = s.parts[2][0], by = s.slot(2), limits = s.slot(3)](
                         const Values& values, const Warp& warp, U32 lane) {
    require(warp.get<U32>(limits, lane) >> 8 == 0, "a shuffle in segments is not emulated");
    const U32 b = warp.get<U32>(by, lane) % kLanes;
    const U32 from = way == 'i' ? b : way == 'b' ? lane ^ b : way == 'u' ? lane - b : lane + b;
    return values[from < kLanes ? from : lane];
  });
}

Instruction vote(const Statement& s) {
  return exchange(s, [way = s.parts[2]](const Values& values, const Warp& warp, U32) -> U32 {
    Mask ayes = 0;
    for_lanes(warp.live, [&](U32 lane) { ayes |= values[lane] % 2 << lane; });
    return way == "ballot" ? ayes : static_cast<U32>(way == "all" ? ayes == warp.live : ayes != 0);
  });
}

Instruction reduce(const Statement& s) {
  if (!s.has("add") && s.opcode != "redux.sync.max.u32") return {};
  return exchange(s, [adds = s.has("add")](const Values& values, const Warp& warp, U32) {
    U32 total = 0;
    for_lanes(warp.live, [&](U32 lane) {
      const auto value = static_cast<U32>(values[lane]);
      total = adds ? total + value : std::max(total, value);
    });
    return total;
  });
}

/// Of an 8 x 8 fragment.
U32 transposed(const Values& values, U32 lane) {
  const auto element = [&](U32 row) { return values[row * 4 + lane / 8] >> lane / 4 % 2 * 16; };
  return (element(lane % 4 * 2) & 0xffff) | element(lane % 4 * 2 + 1) << 16;
}

Instruction store_fragments(const Statement& s) {
  return {[to = s.operands[0], from = s.operands[1], trans = s.has("trans")](Warp& warp, Mask) {
            for (U32 i = 0; i < from.slots.size() * kLanes; ++i) {
              const U32 lane = i % kLanes;
              const Values& values = warp.slots[from[i / kLanes]];
              const U32 word = trans ? transposed(values, lane) : static_cast<U32>(values[lane]);
              const U32 row = warp.address(to, i / 4);
              require(row % 16 == 0, "a misaligned row");
              std::memcpy(warp.block->shared_at(row + lane % 4 * 4, 4), &word, 4);
            }
          },
          true};
}

}  // namespace

Instruction warp_instruction(const Statement& s) {
  if (s.has("shfl")) return shuffle(s);
  if (s.has("vote")) return vote(s);
  if (s.has("redux")) return reduce(s);
  if (s.has("stmatrix")) return store_fragments(s);
  if (s.has("movmatrix")) {
    return exchange(s,
                    [](const Values& values, Warp&, U32 lane) { return transposed(values, lane); });
  }
  if (s.has("elect")) {
    return {[elected = s.operands[0][1]](Warp& warp, Mask lanes) {
              for_lanes(lanes,
                        [&](U32 lane) { warp.set(elected, lane, lanes % (1ULL << lane) == 0); });
            },
            true};
  }
  if (s.opcode == "bar.warp.sync" || s.has("setmaxnreg")) return {[](Warp&, Mask) {}, true};
  return {};
}

}  // namespace wavetune::emulator
