#include "measure/simulator/staircase.hpp"

#include "base/numbers.hpp"
#include "measure/simulator/dispatch.hpp"

namespace wavetune::detail {

std::vector<double> simulate_staircase(int sms, int waves, double deviation, int trials,
                                       std::uint64_t seed) {
  const double sigma = std::sqrt(std::log1p(deviation * deviation));
  Random random(seed);
  std::vector<double> times(static_cast<std::size_t>(sms) * waves);
  for (int trial = 0; trial < trials; ++trial) {
    // A block never delays those before it, so one run gives the time of every shorter grid too.
    double last_end = 0;
    deal_blocks(std::ssize(times), sms, 1, [&](std::int64_t block, int /*sm*/, double start) {
      const double end = start + std::exp(sigma * random.normal() - sigma * sigma / 2);
      last_end = std::max(last_end, end);
      times[block] += last_end / trials;
      return end;
    });
  }
  return times;
}

double step_sharpness(const std::vector<double>& times, int sms, int wave) {
  const auto time_of = [&](int blocks) { return blocks == 0 ? 0 : times[blocks - 1]; };
  const int before = (wave - 1) * sms;
  const int tenth = std::max(sms / 10, 1);
  const double early =
      (time_of(before + tenth) - time_of(before)) / (time_of(before + sms) - time_of(before));
  const double if_straight = static_cast<double>(tenth) / sms;
  return std::max((early - if_straight) / (1 - if_straight), 0.0);
}

}  // namespace wavetune::detail
