// The form of the wave model, for one config (V = float) or a vector of them.
//
// Only +, -, *, / and comparisons are used, in one fixed order and without fused multiply-adds.
// IEEE 754 defines those exactly, so every vector width and every host gives the same bits.
#pragma once

namespace wavetune::detail::core {

template <typename V>
[[gnu::always_inline]] inline V splat(float value) {
  return value - V{};
}

/// GCC uses the one-instruction minimum and maximum only on values that it cannot see are constant.
template <typename V>
[[gnu::always_inline]] inline V hidden(V value) {
#if defined(__x86_64__) && !defined(__clang__)
  asm("" : "+v"(value));
#endif
  return value;
}

/// Both give `b` if `a` is not a number.
template <typename V>
[[gnu::always_inline]] inline V lesser(V a, V b) {
  b = hidden(b);
  return a < b ? a : b;
}

template <typename V>
[[gnu::always_inline]] inline V greater(V a, V b) {
  b = hidden(b);
  return a > b ? a : b;
}

/// What `ceil_times` adds before it rounds. A band keeps it, so that a decision need not work it
/// out.
template <typename V>
[[gnu::always_inline]] constexpr V ceil_offset(V inverse_divisor) {
  return 0.5F - 0.5F * inverse_divisor;
}

/// ceil(count / divisor) for whole numbers: exact while count is below 2^21, close after that.
template <typename V>
[[gnu::always_inline]] inline V ceil_times(V count, V inverse_divisor, V offset) {
  constexpr float kRounder = 8388608;  // Floats from 2^23 up have no fraction.
  return count * inverse_divisor + offset + kRounder - kRounder;
}

template <typename V>
[[gnu::always_inline]] inline V ceil_times(V count, V inverse_divisor) {
  return ceil_times(count, inverse_divisor, ceil_offset(inverse_divisor));
}

/// What a shape asks of a config.
template <typename V>
struct Work {
  V blocks;
  /// Loop iterations of the mean block and of the longest.
  V loops;
  V longest;
  /// The share of the tiles' rows that hold data.
  V rows_used;
  /// What must cross device memory once.
  V megabytes;
};

/// How that work lies on the GPU.
template <typename V>
struct Waves {
  /// Blocks on the mean SM and on the busiest, and the rounds in which the busiest runs them.
  V mean_blocks;
  V most_blocks;
  V rounds;
  /// Blocks on the mean SM that wait for an earlier one to end.
  V queued;
  /// `rounds` before it is rounded up.
  V exact_rounds;
  V per_most_blocks;
  V per_round;
  /// How full the SMs are, and how full their slots for resident blocks.
  V sm_fill;
  V slot_fill;
};

template <typename V>
[[gnu::always_inline]] inline Waves<V> waves_of(V blocks, V per_sm, V resident, V per_slot,
                                                V sm_offset, V slot_offset) {
  Waves<V> waves;
  waves.mean_blocks = blocks * per_sm;
  waves.most_blocks = ceil_times(blocks, per_sm, sm_offset);
  waves.rounds = ceil_times(blocks, per_slot, slot_offset);
  waves.queued = greater(waves.mean_blocks - resident, V{});
  waves.exact_rounds = blocks * per_slot;
  waves.per_most_blocks = 1.0F / waves.most_blocks;
  waves.per_round = 1.0F / waves.rounds;
  waves.sm_fill = waves.mean_blocks * waves.per_most_blocks;
  waves.slot_fill = waves.exact_rounds * waves.per_round;
  return waves;
}

inline Waves<float> waves_of(float blocks, float sms, float resident) {
  const float per_sm = 1 / sms;
  const float per_slot = 1 / (sms * resident);
  return waves_of(blocks, per_sm, resident, per_slot, ceil_offset(per_sm), ceil_offset(per_slot));
}

/// A kernel is held up by its SMs' throughput, by device memory, or by the latency of one block
/// after another. Each limit is a sum of terms with coefficients that are not negative.
enum Limit { kThroughput, kMemory, kLatency, kLimits };
constexpr int kTerms = 22;
constexpr int kCorrections = 20;
/// The corrections from here on count only as far as memory is the limit.
constexpr int kFirstMemoryCorrection = 17;
/// A correction cannot scale a time by less or more than this, so a prediction stays positive.
constexpr float kLeastCorrection = 0.5F;
constexpr float kMostCorrection = 2;

/// Calls term(index, limit, value). The indices are part of the table format. Without `Uneven`
/// blocks the last three terms are zero, and are left out.
template <bool Uneven, typename V, typename Term>
[[gnu::always_inline]] inline void for_each_term(const Work<V>& work, const Waves<V>& waves,
                                                 Term&& term) {
  const V one = splat<V>(1);
  // Only the part that all blocks share makes steps; the rest evens out under greedy dispatch.
  const V spread = work.longest - work.loops;
  const V shortest = Uneven ? greater(work.loops - spread, V{}) : work.loops;
  const V mean_loops = waves.mean_blocks * work.loops;
  term(0, kThroughput, one);
  term(1, kThroughput, work.longest);
  term(2, kThroughput, waves.mean_blocks);
  term(3, kThroughput, mean_loops);
  term(4, kThroughput, waves.most_blocks);
  term(5, kThroughput, waves.rounds);
  term(6, kThroughput, waves.most_blocks * shortest);
  term(7, kThroughput, waves.rounds * shortest);
  term(8, kThroughput, waves.mean_blocks * work.rows_used);
  term(9, kThroughput, mean_loops * work.rows_used);
  term(10, kMemory, one);
  term(11, kMemory, work.megabytes);
  term(12, kMemory, work.megabytes / waves.exact_rounds * waves.rounds);
  // A last round of few blocks cannot keep the memory bus busy.
  const V idle = lesser(waves.rounds - waves.exact_rounds, lesser(waves.rounds - one, one));
  term(13, kMemory, work.loops * idle * idle);
  term(14, kLatency, one);
  term(15, kLatency, work.longest);
  term(16, kLatency, waves.rounds);
  term(17, kLatency, waves.rounds * shortest);
  term(18, kLatency, waves.queued * work.loops);
  if constexpr (Uneven) {
    term(19, kThroughput, spread);
    term(20, kThroughput, waves.mean_blocks * spread);
    term(21, kLatency, spread);
  }
}

/// Calls correction(index, value). Every value lies in [0, 1], so none can run away outside the
/// profiled range.
template <typename V, typename Correction>
[[gnu::always_inline]] inline void for_each_correction(const Work<V>& work, const Waves<V>& waves,
                                                       Correction&& correction) {
  const V one = splat<V>(1);
  correction(0, one);
  correction(1, work.rows_used);
  correction(2, lesser(waves.mean_blocks, one));
  correction(3, waves.per_most_blocks);
  correction(4, waves.per_round);
  correction(5, waves.sm_fill);
  correction(6, waves.slot_fill);
  correction(7, waves.sm_fill * work.rows_used);
  correction(8, waves.sm_fill * waves.per_most_blocks);
  const auto ramp = [&](V value, float end) { return lesser(value * (1 / end), one); };
  correction(9, ramp(work.rows_used, 0.5F));
  correction(10, ramp(waves.exact_rounds, 1));
  correction(11, ramp(waves.exact_rounds, 2));
  correction(12, ramp(waves.exact_rounds, 4));
  correction(13, ramp(waves.exact_rounds, 10));
  correction(14, ramp(work.megabytes, 10));
  correction(15, ramp(work.megabytes, 60));
  correction(16, ramp(work.megabytes, 400));
  correction(17, one);
  correction(18, waves.sm_fill);
  correction(19, waves.slot_fill);
}

/// A sum kept as several, so that each addition need not wait for the one before.
template <typename V>
struct SplitSum {
  static constexpr int kParts = 3;
  V parts[kParts];
  int count = 0;

  [[gnu::always_inline]] void add(V value) {
    parts[count % kParts] = count < kParts ? value : parts[count % kParts] + value;
    ++count;
  }
  /// After at least kParts additions.
  [[gnu::always_inline]] V total() const { return parts[0] + parts[1] + parts[2]; }
};

template <typename V>
[[gnu::always_inline]] inline V fourth_power(V value) {
  const V square = value * value;
  return square * square;
}

/// (scale * T)^4, where T = (1 + correction) * (throughput^4 + memory^4 + latency^4)^(1/4).
/// Configs rank alike by it, so a decision takes one root, for the winner. `scale` keeps the power
/// in range. coefficient(i) gives the terms' coefficients, then the corrections'.
template <bool Uneven, typename V, typename Coefficient>
[[gnu::always_inline]] inline V score(const Work<V>& work, const Waves<V>& waves, V scale,
                                      const Coefficient& coefficient) {
  SplitSum<V> limits[kLimits];
  for_each_term<Uneven>(work, waves, [&](int index, Limit limit, V value) {
    limits[limit].add(coefficient(index) * value);
  });
  const auto power = [&](Limit limit) { return fourth_power(limits[limit].total() * scale); };
  const V memory = power(kMemory);
  const V sum = power(kThroughput) + (power(kLatency) + 1e-30F) + memory;
  SplitSum<V> always;
  SplitSum<V> with_memory;
  always.add(splat<V>(1));
  for_each_correction(work, waves, [&](int index, V value) {
    (index < kFirstMemoryCorrection ? always : with_memory)
        .add(coefficient(kTerms + index) * value);
  });
  const V factor = lesser(
      greater(always.total() + with_memory.total() * memory / sum, splat<V>(kLeastCorrection)),
      splat<V>(kMostCorrection));
  return sum * fourth_power(factor);
}

}  // namespace wavetune::detail::core
