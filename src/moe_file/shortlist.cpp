#include "moe_file/shortlist.hpp"

#include <algorithm>
#include <numeric>

#include "select/prepared_table.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kFromEachSource = 5;

std::int64_t rows_of(const Shape& shape) { return std::reduce(shape.begin(), shape.end() - 2); }

std::vector<std::size_t> fastest_first(const Trial* trial) {
  if (trial == nullptr) return {};
  std::vector<Timing> timings = trial->timings;
  std::erase_if(timings, [](const Timing& timing) { return timing.failed(); });
  std::ranges::stable_sort(timings, {}, &Timing::latency_us);
  std::vector<std::size_t> configs;
  for (const Timing& timing : timings) configs.push_back(timing.config);
  return configs;
}

}  // namespace

std::vector<std::size_t> shortlist(const Selector& table, const Recording& anchors,
                                   const Shape& shape) {
  const PreparedTable& prepared = PreparedTable::of(table);
  const auto positions = match_configs(prepared.table().configs, anchors.configs);
  std::vector<std::size_t> predicted;
  for (const core::Choice& choice : prepared.candidates(shape)) {
    predicted.push_back(positions[choice.config].value());
  }

  const Trial* below = nullptr;
  const Trial* above = nullptr;
  for (const Trial& trial : anchors.trials) {
    const std::int64_t rows = rows_of(trial.shape);
    if (rows <= rows_of(shape) && (below == nullptr || rows > rows_of(below->shape)))
      below = &trial;
    if (rows >= rows_of(shape) && (above == nullptr || rows < rows_of(above->shape)))
      above = &trial;
  }

  const std::vector<std::vector<std::size_t>> sources{predicted, fastest_first(below),
                                                      fastest_first(above)};
  std::vector<std::size_t> chosen;
  for (std::size_t rank = 0; rank < kFromEachSource; ++rank) {
    for (const std::vector<std::size_t>& source : sources) {
      if (rank < source.size() && std::ranges::count(chosen, source[rank]) == 0) {
        chosen.push_back(source[rank]);
      }
    }
  }
  return chosen;
}

}  // namespace wavetune::detail
