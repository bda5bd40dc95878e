#include "moe_file/comparison.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Sizes measured for each doubling of the tokens.
constexpr int kPerOctave = 4;
constexpr std::size_t kRoughRounds = 4;
constexpr std::size_t kMostLeaders = 7;
constexpr std::size_t kFewestPreciseRounds = 4;
constexpr std::size_t kMostPreciseRounds = 32;
/// Differences of log time. Within the first, two configs count as equal.
constexpr double kTie = 0.005;
/// The head start that baselines and the neighbouring sizes' winners get in the rough pass.
constexpr double kFavour = 0.015;
/// A change of config is located more closely if the wrong side of it costs this much.
constexpr double kWorthLocating = 0.01;
constexpr double kClosestSizes = 1.04;
/// Of the time that is left when each begins.
constexpr double kCompileShare = 0.5;
constexpr double kSweepShare = 0.8;

std::size_t config_at(const Schedule& schedule, std::int64_t tokens) {
  return std::prev(schedule.upper_bound(tokens))->second;
}

std::map<std::int64_t, std::size_t> nearest_keys(const Schedule& schedule) {
  std::map<std::int64_t, std::size_t> keys{*schedule.begin()};
  for (auto next = std::next(schedule.begin()); next != schedule.end();) {
    const auto [first_tokens, config] = *next++;
    // The engine changes over half way between two keys, so each mirrors the one before.
    const std::int64_t sum = 2 * first_tokens - 1;
    const auto [last_key, last_config] = *keys.rbegin();
    if (next != schedule.end() && sum - last_key >= next->first)
      keys[sum - (next->first - 1)] = last_config;
    const std::int64_t mirrored = sum - keys.rbegin()->first;
    keys[mirrored] = config;
  }
  return keys;
}

struct Estimate {
  double mean = 0;
  /// A mean this large is unlikely to be chance: about Student's t at 1 in 200.
  double noise = 0;
};

/// The outer eighths are pulled in, so that one disturbed run decides nothing.
Estimate estimate(std::vector<double> values) {
  std::ranges::sort(values);
  const std::size_t outer = (values.size() + 3) / 8;
  const double low = values[outer];
  const double high = values[values.size() - 1 - outer];
  const auto count = static_cast<double>(values.size());
  for (double& value : values) value = std::clamp(value, low, high);
  const double mean = std::reduce(values.begin(), values.end()) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const auto inner = static_cast<double>(values.size() - 2 * outer);
  if (inner < 2) return {mean, kInfinity};
  return {mean, (2.5 + 10 / (inner - 1)) * std::sqrt(squares / (inner * (inner - 1)))};
}

/// Log times by config, then round. A round's routing is the same for all, so they pair up.
class Rounds {
 public:
  void add(std::size_t config, double time_us) { logs_[config].push_back(std::log(time_us)); }
  void drop(std::size_t config) { logs_.erase(config); }
  [[nodiscard]] bool empty() const { return logs_.empty(); }
  [[nodiscard]] bool has(std::size_t config) const { return logs_.contains(config); }

  [[nodiscard]] Estimate slowdown(std::size_t config, std::size_t against) const {
    std::vector<double> gaps = logs_.at(config);
    for (std::size_t i = 0; i < gaps.size(); ++i) gaps[i] -= logs_.at(against)[i];
    return estimate(std::move(gaps));
  }

  /// Each config's slowdown against the fastest.
  [[nodiscard]] std::map<std::size_t, double> losses() const {
    std::map<std::size_t, double> losses;
    double least = kInfinity;
    for (const auto& [config, logs] : logs_) {
      least = std::min(least, losses[config] = slowdown(config, logs_.begin()->first).mean);
    }
    for (auto& [config, loss] : losses) loss -= least;
    return losses;
  }

 private:
  std::map<std::size_t, std::vector<double>> logs_;
};

class Comparer {
 public:
  Comparer(Candidates& candidates, const ComparisonPlan& plan)
      : candidates_(candidates), plan_(plan) {}

  Comparison run() {
    const auto [essential, further] = choose_sizes();
    std::vector<std::int64_t> sizes(essential.begin(), essential.end());
    sizes.insert(sizes.end(), further.begin(), further.end());
    compile_ahead(sizes);

    const double sweep_end_s = share_of_rest(kSweepShare);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const double now_s = candidates_.clock_s();
      if (now_s < plan_.end_s) {
        measure(sizes[i], (sweep_end_s - now_s) / static_cast<double>(sizes.size() - i));
      } else if (i < essential.size()) {
        by_tokens_[sizes[i]] = {};
      }
    }
    while (candidates_.clock_s() < plan_.end_s) {
      const std::optional<std::int64_t> tokens = in_widest_change();
      if (!tokens) break;
      measure(*tokens, (plan_.end_s - candidates_.clock_s()) / 16);
    }
    return summary();
  }

 private:
  using Build = Candidates::Build;
  using Sizes = std::set<std::int64_t>;

  [[nodiscard]] const Schedule& current_schedule() const { return plan_.baselines.front(); }
  [[nodiscard]] bool measurable(std::int64_t tokens) const {
    return tokens >= 1 && tokens <= plan_.most_tokens &&
           std::ranges::count(plan_.held_out, tokens) == 0;
  }
  [[nodiscard]] double share_of_rest(double share) const {
    return std::lerp(candidates_.clock_s(), plan_.end_s, share);
  }

  /// Both sides of each change in the current schedule are essential: it then has one config
  /// between any two neighbouring sizes, and was timed at both.
  [[nodiscard]] std::pair<Sizes, Sizes> choose_sizes() const {
    Sizes essential;
    Sizes further;
    const auto add_nearest = [&](std::int64_t tokens, std::int64_t direction) {
      while (std::ranges::count(plan_.held_out, tokens) > 0) tokens += direction;
      if (measurable(tokens)) essential.insert(tokens);
    };
    add_nearest(plan_.most_tokens, -1);
    for (const auto& [tokens, config] : current_schedule()) {
      add_nearest(tokens - 1, -1);
      add_nearest(tokens, 1);
    }
    for (int i = 0;; ++i) {
      const std::int64_t tokens = std::llround(std::exp2(static_cast<double>(i) / kPerOctave));
      if (tokens > plan_.most_tokens) break;
      const auto near = essential.lower_bound(tokens - tokens / 16);
      if (!measurable(tokens) || (near != essential.end() && *near <= tokens + tokens / 16))
        continue;
      (i % kPerOctave == 0 ? essential : further).insert(tokens);
    }
    std::erase_if(further, [&](std::int64_t tokens) { return essential.contains(tokens); });
    return {essential, further};
  }

  void compile(const std::vector<Build>& builds, double until_s) {
    const auto in_time = [&](auto&&...) { return candidates_.clock_s() < until_s; };
    if (in_time()) candidates_.compile(builds, in_time);
  }

  /// In one go, so that all cores have work. If time is short, every size gets its likeliest.
  void compile_ahead(const std::vector<std::int64_t>& sizes) {
    std::multimap<std::size_t, Build> ranked;
    for (const std::int64_t tokens : sizes) {
      for (const Schedule& baseline : plan_.baselines) {
        ranked.emplace(0, Build{config_at(baseline, tokens), Shape{tokens}});
      }
      const std::vector<std::size_t>& shortlist = shortlists_[tokens] = plan_.shortlist(tokens);
      for (std::size_t i = 0; i < shortlist.size(); ++i) {
        ranked.emplace(i + 1, Build{shortlist[i], Shape{tokens}});
      }
    }
    std::vector<Build> builds;
    for (const auto& [rank, build] : ranked) builds.push_back(build);
    compile(builds, share_of_rest(kCompileShare));
  }

  Rounds time_rounds(std::int64_t tokens, std::vector<std::size_t> configs, std::size_t fewest,
                     std::size_t most, double until_s) {
    Rounds rounds;
    for (std::size_t round = 0;
         round < most && !configs.empty() && (round < fewest || candidates_.clock_s() < until_s);
         ++round) {
      random_.shuffle(configs);
      const std::vector<double> times_us = candidates_.measure({tokens}, configs, 1);
      for (std::size_t i = 0; i < configs.size(); ++i) {
        if (times_us[i] < kSkipped) {
          rounds.add(configs[i], times_us[i]);
          continue;
        }
        rounds.drop(configs[i]);
        if (times_us[i] > kSkipped) drop_everywhere(configs[i]);
      }
      std::erase_if(configs, [&](std::size_t config) { return !rounds.has(config); });
    }
    return rounds;
  }

  /// A config that is wrong on one size is not trusted on any.
  void drop_everywhere(std::size_t config) {
    failed_.insert(config);
    for (auto& [tokens, rounds] : by_tokens_) rounds.drop(config);
  }

  [[nodiscard]] std::set<std::size_t> favourites(std::int64_t tokens) const {
    std::set<std::size_t> configs;
    for (const Schedule& baseline : plan_.baselines) configs.insert(config_at(baseline, tokens));
    const auto add_leaders = [&](const Rounds& rounds) {
      for (const auto& [config, loss] : rounds.losses()) {
        if (loss <= kTie) configs.insert(config);
      }
    };
    const auto next = by_tokens_.lower_bound(tokens);
    if (next != by_tokens_.end()) add_leaders(next->second);
    if (next != by_tokens_.begin()) add_leaders(std::prev(next)->second);
    return configs;
  }

  /// A rough pass finds the leaders. The precise pass starts afresh, as they were partly lucky.
  void measure(std::int64_t tokens, double allowance_s) {
    const std::size_t current = config_at(current_schedule(), tokens);
    const std::set<std::size_t> favoured = favourites(tokens);
    std::vector<Build> builds;
    for (const std::size_t config : favoured) builds.emplace_back(config, Shape{tokens});
    compile({Build{current, Shape{tokens}}}, kInfinity);
    compile(builds, plan_.end_s);

    std::set<std::size_t> contenders = favoured;
    if (!shortlists_.contains(tokens)) shortlists_[tokens] = plan_.shortlist(tokens);
    contenders.insert(shortlists_[tokens].begin(), shortlists_[tokens].end());
    std::erase_if(contenders, [&](std::size_t config) { return failed_.contains(config); });
    const double start_s = candidates_.clock_s();
    const Rounds rough = time_rounds(tokens, {contenders.begin(), contenders.end()}, 1,
                                     kRoughRounds, start_s + allowance_s / 3);
    if (rough.empty() && failed_.contains(current)) {
      fail("no config of the engine's kernel works on {} tokens", tokens);
    }

    std::vector<std::pair<double, std::size_t>> order;
    for (const auto& [config, loss] : rough.losses()) {
      const double start = config == current ? kInfinity : favoured.contains(config) ? kFavour : 0;
      order.emplace_back(loss - start, config);
    }
    std::ranges::sort(order);
    order.resize(std::min(order.size(), kMostLeaders + 1));
    std::vector<std::size_t> leaders;
    for (const auto& [loss, config] : order) leaders.push_back(config);
    by_tokens_[tokens] = time_rounds(tokens, leaders, kFewestPreciseRounds, kMostPreciseRounds,
                                     start_s + allowance_s);
  }

  /// With their losses: the fastest of those that beat the current config beyond noise, else it
  /// alone.
  [[nodiscard]] std::map<std::size_t, double> allowed(std::int64_t tokens) const {
    const Rounds& rounds = by_tokens_.at(tokens);
    const std::size_t current = config_at(current_schedule(), tokens);
    std::map<std::size_t, double> losses = rounds.losses();
    std::erase_if(losses, [&](const auto& entry) {
      if (!rounds.has(current)) return false;
      const Estimate gain = rounds.slowdown(current, entry.first);
      return gain.mean <= std::max(gain.noise, kTie);
    });
    if (losses.empty()) return {{current, 0}};
    double least = kInfinity;
    for (const auto& [config, loss] : losses) least = std::min(least, loss);
    std::erase_if(losses, [&](const auto& entry) { return entry.second > least + kTie; });
    return losses;
  }

  /// The fewest changes, then the least time: each key costs the engine time on every call, and
  /// each config a compile.
  [[nodiscard]] Schedule choose() const {
    struct Path {
      double cost = 0;
      Schedule choices;
    };
    std::vector<Path> paths{{}};
    for (const auto& [tokens, rounds] : by_tokens_) {
      std::vector<Path> longer;
      for (const auto& entry : allowed(tokens)) {
        const auto cost = [&](const Path& path) {
          const bool same = path.choices.empty() || path.choices.rbegin()->second == entry.first;
          return path.cost + entry.second + (same ? 0 : 1);
        };
        Path path = *std::ranges::min_element(paths, {}, cost);
        path.cost = cost(path);
        path.choices[tokens] = entry.first;
        longer.push_back(std::move(path));
      }
      paths = std::move(longer);
    }
    return std::ranges::min_element(paths, {}, &Path::cost)->choices;
  }

  static std::int64_t between(std::int64_t low, std::int64_t high) {
    const double middle = std::sqrt(static_cast<double>(low) * static_cast<double>(high));
    return std::clamp<std::int64_t>(std::llround(middle), low + 1, high);
  }

  [[nodiscard]] bool matters(std::int64_t tokens, std::size_t chosen, std::size_t other) const {
    const Rounds& rounds = by_tokens_.at(tokens);
    return !rounds.has(chosen) || !rounds.has(other) ||
           rounds.slowdown(other, chosen).mean > kWorthLocating;
  }

  [[nodiscard]] std::optional<std::int64_t> in_widest_change() const {
    std::optional<std::int64_t> found;
    double widest = kClosestSizes;
    const Schedule choices = choose();
    for (auto next = choices.begin(); next != choices.end() && std::next(next) != choices.end();) {
      const auto& [low, below] = *next++;
      const auto& [high, above] = *next;
      const double width = static_cast<double>(high) / static_cast<double>(low);
      if (below == above || width <= widest) continue;
      std::int64_t middle = between(low, high);
      while (middle < high && !measurable(middle)) ++middle;
      if (middle < high && (matters(low, below, above) || matters(high, above, below))) {
        found = middle;
        widest = width;
      }
    }
    return found;
  }

  /// Where the current schedule changes too, if it does between these.
  [[nodiscard]] std::int64_t change_between(std::int64_t low, std::int64_t high) const {
    const auto next = current_schedule().upper_bound(low);
    const bool inside = next != current_schedule().end() && next->first <= high;
    return inside ? next->first : between(low, high);
  }

  [[nodiscard]] Comparison summary() const {
    Comparison result;
    const auto extend = [&schedule = result.schedule](std::int64_t tokens, std::size_t config) {
      if (schedule.empty()) schedule[1] = config;
      if (schedule.rbegin()->second != config) schedule[tokens] = config;
    };
    std::int64_t before = 0;
    for (const auto& [tokens, config] : choose()) {
      extend(change_between(std::exchange(before, tokens), tokens), config);
      const Rounds& rounds = by_tokens_.at(tokens);
      const std::size_t current = config_at(current_schedule(), tokens);
      if (rounds.empty()) {
        result.unmeasured.push_back(tokens);
        continue;
      }
      result.speedups[tokens] =
          rounds.has(current) ? std::exp(rounds.slowdown(current, config).mean) : kInfinity;
    }
    for (const auto& [tokens, config] : current_schedule()) {
      if (tokens > before) extend(tokens, config);
    }
    result.keys = nearest_keys(result.schedule);
    return result;
  }

  Candidates& candidates_;
  const ComparisonPlan& plan_;
  Random random_{1};
  std::map<std::int64_t, std::vector<std::size_t>> shortlists_;
  /// By tokens; empty where time ran out.
  std::map<std::int64_t, Rounds> by_tokens_;
  std::set<std::size_t> failed_;
};

}  // namespace

Comparison compare_configs(Candidates& candidates, const ComparisonPlan& plan) {
  return Comparer(candidates, plan).run();
}

}  // namespace wavetune::detail
