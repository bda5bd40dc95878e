#include "tune/search.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace wavetune::detail {

int repeats_for(double latency_us) { return latency_us < 30 ? 15 : latency_us < 150 ? 9 : 3; }

SearchResult search(Measurer& measurer, const Shape& shape, std::span<const std::size_t> configs) {
  SearchResult result{0, measurer.measure(shape, configs, 1)};
  std::vector<std::size_t> left = indices(configs.size());
  const auto latency_us = [&](std::size_t i) { return result.latencies_us[i]; };

  struct Round {
    double margin;
    std::size_t most;
    int repeats_divisor;
  };
  for (const Round round : {Round{1.12, 48, 3}, Round{1.03, 8, 1}}) {
    std::ranges::stable_sort(left, {}, latency_us);
    const double best_us = latency_us(left.front());
    // Long kernels repeat closely, so fewer of them can be in doubt.
    const double margin = best_us < 150 ? round.margin : 1 + (round.margin - 1) / 3;
    std::erase_if(left, [&](std::size_t i) { return latency_us(i) > best_us * margin; });
    left.resize(std::min(left.size(), round.most));

    std::vector<std::size_t> runners;
    for (const std::size_t i : left) runners.push_back(configs[i]);
    const std::vector<double> again =
        measurer.measure(shape, runners, repeats_for(best_us) / round.repeats_divisor);
    for (std::size_t j = 0; j < left.size(); ++j) result.latencies_us[left[j]] = again[j];
  }
  result.best = configs[std::ranges::min(left, {}, latency_us)];
  return result;
}

Outcome time_beside_best(Measurer& measurer, const Shape& shape, std::size_t picked,
                         std::span<const std::size_t> configs, const SearchResult& found) {
  const double picked_us = found.latencies_us[std::ranges::find(configs, picked) - configs.begin()];
  if (picked_us == kSkipped) return {};
  std::vector<double> times_us{picked_us, picked_us};
  if (found.best != picked) {
    times_us = measurer.measure(shape, std::array{picked, found.best},
                                repeats_for(std::ranges::min(found.latencies_us)));
  }
  if (times_us[0] == kSkipped) return {};
  return {0, Timing{0, static_cast<float>(times_us[0])},
          Timing{0, static_cast<float>(std::min(times_us[0], times_us[1]))}};
}

}  // namespace wavetune::detail
