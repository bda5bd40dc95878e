#include "fit/suspect_rows.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "fit/nearness.hpp"
#include "fit/parallel.hpp"

namespace wavetune::detail {
namespace {

/// A shape's neighbours are the nearest among this many shapes on either side of it in size.
constexpr std::size_t kReach = 400;
constexpr std::size_t kNeighbours = 32;
/// Of those, the nearest on which a config was tried speak for it.
constexpr std::size_t kMostWitnesses = 9;
constexpr std::size_t kFewestWitnesses = 4;
/// Waves alone can put a factor of two between like shapes.
constexpr double kOutlierFactor = 3;
/// For a slow time of a config that many like shapes lack. A tuner runs a config mostly where it is
/// fast, so its witnesses then expect too much of it.
constexpr double kSparseOutlierFactor = 8;
constexpr std::size_t kMostNamed = 10;

/// For each trial, the trials that are nearest in the logs of their dimensions, nearest first.
std::vector<std::vector<std::size_t>> neighbours_of(const Recording& recording) {
  std::vector<std::vector<double>> logs;
  for (const Trial& trial : recording.trials)
    logs.push_back(log_point(recording.family, trial.shape));
  std::vector<std::size_t> by_size = indices(logs.size());
  std::ranges::stable_sort(
      by_size, {}, [&](std::size_t t) { return std::reduce(logs[t].begin(), logs[t].end()); });

  std::vector<std::vector<std::size_t>> neighbours(logs.size());
  parallel_for(logs.size(), [&](std::size_t place) {
    const std::size_t t = by_size[place];
    std::vector<std::pair<double, std::size_t>> others;
    for (std::size_t i = place - std::min(place, kReach); i < std::min(place + kReach, logs.size());
         ++i) {
      if (i != place) others.emplace_back(squared_distance(logs[t], logs[by_size[i]]), by_size[i]);
    }
    const auto end = others.begin() + std::min<std::ptrdiff_t>(std::ssize(others), kNeighbours);
    std::partial_sort(others.begin(), end, others.end());
    for (auto other = others.begin(); other != end; ++other) neighbours[t].push_back(other->second);
  });
  return neighbours;
}

/// How many times as long `trial` takes as `other`, over the configs that ran on both. 0 if those
/// are too few for one bad time not to matter.
double scale_between(const Trial& trial, const Trial& other) {
  std::vector<double> ratios;
  for (const Timing& timing : trial.timings) {
    const auto there = other.find(timing.config);
    if (there && !there->failed() && !timing.failed()) {
      ratios.push_back(timing.latency_us / there->latency_us);
    }
  }
  return ratios.size() < 3 ? 0 : median(std::move(ratios));
}

/// The configs whose rows in one trial disagree with its neighbours.
struct Doubts {
  std::vector<std::uint32_t> times;
  std::vector<std::uint32_t> failures;
};

Doubts doubts_about(const Trial& trial, const Recording& recording,
                    std::span<const std::size_t> neighbours) {
  std::vector<std::optional<double>> scales(neighbours.size());
  Doubts doubts;
  for (const Timing& timing : trial.timings) {
    std::vector<double> expected_us;
    std::size_t witnesses = 0;
    std::size_t failures = 0;
    std::size_t i = 0;
    for (; i < neighbours.size() && witnesses < kMostWitnesses; ++i) {
      const Trial& other = recording.trials[neighbours[i]];
      const auto there = other.find(timing.config);
      if (!there) continue;
      ++witnesses;
      failures += there->failed() ? 1 : 0;
      if (!scales[i]) scales[i] = scale_between(trial, other);
      if (!there->failed() && scales[i] > 0) expected_us.push_back(*scales[i] * there->latency_us);
    }
    if (timing.failed()) {
      // At the edge of a region of failures, about half of the witnesses lie inside.
      if (witnesses >= kFewestWitnesses && 5 * failures < 2 * witnesses) {
        doubts.failures.push_back(timing.config);
      }
    } else if (expected_us.size() >= kFewestWitnesses) {
      // The most extreme witness on each side may be an outlier itself.
      std::ranges::sort(expected_us);
      const double slow_factor = 4 * witnesses < 3 * i ? kSparseOutlierFactor : kOutlierFactor;
      if (timing.latency_us * kOutlierFactor < expected_us[1] ||
          timing.latency_us > slow_factor * expected_us[expected_us.size() - 2]) {
        doubts.times.push_back(timing.config);
      }
    }
  }
  // With many, it is the shape that differs, as one with an odd K does.
  if (doubts.times.size() > std::max<std::size_t>(trial.timings.size() / 4, 1))
    doubts.times.clear();
  return doubts;
}

/// Leaves in doubt only the failures that chance explains. A pick that fails is far worse than a
/// slow one, and a config may fail on scattered shapes for a reason, such as their alignment.
void trust_systematic_failures(const Recording& recording, std::vector<Doubts>& doubts) {
  const auto is_mass_failure = [&](std::size_t t) {
    return 2 * doubts[t].failures.size() > recording.trials[t].timings.size();
  };
  const auto mass_failures = std::ranges::count_if(indices(doubts.size()), is_mass_failure);
  const bool accidents = mass_failures <= std::max<std::ptrdiff_t>(std::ssize(doubts) / 100, 1);

  std::vector<double> tries(recording.configs.size());
  std::vector<double> lone_failures(recording.configs.size());
  for (std::size_t t = 0; t < doubts.size(); ++t) {
    if (is_mass_failure(t)) continue;
    for (const Timing& timing : recording.trials[t].timings) ++tries[timing.config];
    for (const std::uint32_t config : doubts[t].failures) ++lone_failures[config];
  }
  // Chance strikes all configs alike, so those that fail least show its rate.
  std::vector<double> rates;
  for (std::size_t c = 0; c < tries.size(); ++c)
    rates.push_back(lone_failures[c] / std::max(tries[c], 1.0));
  const double chance = quantile(std::move(rates), 0.25);

  for (std::size_t t = 0; t < doubts.size(); ++t) {
    const bool mass_failure = is_mass_failure(t);
    std::erase_if(doubts[t].failures, [&](std::uint32_t config) {
      const double expected = chance * tries[config];
      return mass_failure ? !accidents : lone_failures[config] > expected + 6 * std::sqrt(expected);
    });
  }
}

}  // namespace

std::string set_aside_suspect_rows(Recording& recording) {
  const auto neighbours = neighbours_of(recording);
  std::vector<Doubts> doubts(recording.trials.size());
  parallel_for(doubts.size(), [&](std::size_t t) {
    doubts[t] = doubts_about(recording.trials[t], recording, neighbours[t]);
  });
  trust_systematic_failures(recording, doubts);

  std::vector<std::string> parts;
  for (const auto& [kind, what] :
       {std::pair{&Doubts::times, "times that are far from those on like shapes"},
        {&Doubts::failures, "failures that look like chance"}}) {
    std::size_t count = 0;
    std::string rows;
    for (std::size_t t = 0; t < doubts.size(); ++t) {
      Trial& trial = recording.trials[t];
      for (const std::uint32_t config : doubts[t].*kind) {
        const auto row = std::ranges::find(trial.timings, config, &Timing::config);
        if (++count <= kMostNamed) {
          rows += fmt::format("\n  {} [{}]: {} us", describe_shape(recording.family, trial.shape),
                              to_string(recording.configs[config]), row->latency_us);
        }
        trial.timings.erase(row);
      }
    }
    if (count == 0) continue;
    parts.push_back(fmt::format("set aside {} ({} in all){}{}", what, count,
                                count > kMostNamed ? ", such as:" : ":", rows));
  }
  return fmt::to_string(fmt::join(parts, "\n"));
}

}  // namespace wavetune::detail
