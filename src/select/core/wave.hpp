// The wave model's decision: score a band's lanes and take the lowest.
#pragma once

#include <cstring>

#include "select/core/wave_band.hpp"

namespace wavetune::detail::core {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

/// Stands in for a score that overflows.
constexpr float kHighestScore = 0x1p120F;

template <typename V, typename ShapeType>
[[gnu::always_inline]] inline V score_lanes(const Band& band, const Demand<V, ShapeType>& demand,
                                            int lane) {
  const Work<V> work = demand.at(lane);
  const Waves<V> waves = waves_of(work.blocks, load<V>(band.per_sm, lane),
                                  load<V>(band.resident, lane), load<V>(band.per_slot, lane),
                                  load<V>(band.sm_offset, lane), load<V>(band.slot_offset, lane));
  return score<Demand<V, ShapeType>::kUneven>(work, waves, splat<V>(demand.scale), [&](int index) {
    return load<V>(band.coefficients[index], lane);
  });
}

[[gnu::always_inline]] inline float microseconds(float score, float scale) {
  return __builtin_sqrtf(__builtin_sqrtf(lesser(score, kHighestScore))) * (1 / scale);
}

/// The least element, in every element.
template <typename V>
[[gnu::always_inline]] inline Floats4 least_of(V all) {
  if constexpr (sizeof(V) == sizeof(Floats16)) {
    return least_of(lesser(__builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7),
                           __builtin_shufflevector(all, all, 8, 9, 10, 11, 12, 13, 14, 15)));
  } else if constexpr (sizeof(V) == sizeof(Floats8)) {
    return least_of(lesser(__builtin_shufflevector(all, all, 0, 1, 2, 3),
                           __builtin_shufflevector(all, all, 4, 5, 6, 7)));
  } else {
    const V pairs = lesser(all, __builtin_shufflevector(all, all, 2, 3, 0, 1));
    return lesser(pairs, __builtin_shufflevector(pairs, pairs, 1, 0, 3, 2));
  }
}

/// V is Floats4, Floats8 or Floats16; all give the same choice.
template <typename V, typename ShapeType>
[[gnu::flatten]] Choice decide(const Band& band, const ShapeType& shape) {
  using Bits = decltype(V{} < V{});
  constexpr int kWidth = sizeof(V) / sizeof(float);
  const Demand<V, ShapeType> demand(band, shape);
  if (!demand.defined) return {-1, 0};

  Bits lanes = {};
  for (int i = 0; i < kWidth; ++i) lanes[i] = i;
  V best = splat<V>(kHighestScore);
  // Left rolled, GCC carries each turn's loads over to the next through the stack.
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes; lane += kWidth, lanes += kWidth) {
    if (lane >= band.lanes) break;
    // With its lane number in its lowest bits, the least score names the winner, and ties go to
    // the first lane.
    const Bits bits = reinterpret_cast<Bits>(score_lanes(band, demand, lane));
    best = lesser(reinterpret_cast<V>((bits & ~(kLanes - 1)) | lanes), best);
  }
  const float least = least_of(best)[0];
  std::uint32_t bits = 0;
  std::memcpy(&bits, &least, sizeof bits);
  return {band.configs[bits % kLanes], microseconds(least, demand.scale)};
}

}  // namespace wavetune::detail::core
