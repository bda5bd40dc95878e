// The paper's experiment: how waves wash out as block times vary.
#pragma once

#include <cstdint>
#include <vector>

namespace wavetune::detail {

/// The mean time to run 1, 2, ..., waves * sms blocks, one at a time on each SM. Block times are
/// log-normal with mean 1 and standard deviation `deviation`.
std::vector<double> simulate_staircase(int sms, int waves, double deviation, int trials,
                                       std::uint64_t seed);

/// How much of wave `wave`'s rise (from 1) comes in its first tenth, scaled so that a clean step
/// gives 1 and a straight line 0.
double step_sharpness(const std::vector<double>& times, int sms, int wave);

}  // namespace wavetune::detail
