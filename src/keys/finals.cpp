#include "keys/finals.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Sizes measured for each doubling of the tokens.
constexpr int kPerOctave = 4;
constexpr std::size_t kHeatRounds = 4;
constexpr std::size_t kFinalists = 7;
constexpr std::size_t kFewestFinalRounds = 4;
constexpr std::size_t kMostFinalRounds = 32;
/// Differences of log time. Within the first, two settings count as equal.
constexpr double kTie = 0.005;
/// The start that rivals and the neighbouring sizes' winners get in a heat.
constexpr double kFavour = 0.015;
/// A change of setting is located more closely if the wrong side of it costs this much.
constexpr double kStake = 0.01;
constexpr double kClosestSizes = 1.04;
/// Of the time that is left when each begins.
constexpr double kCompileShare = 0.5;
constexpr double kSweepShare = 0.8;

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

/// Log times by setting, then round. A round's routing is the same for all, so they pair up.
class Rounds {
 public:
  void add(std::size_t setting, double time_us) { logs_[setting].push_back(std::log(time_us)); }
  void drop(std::size_t setting) { logs_.erase(setting); }
  [[nodiscard]] bool empty() const { return logs_.empty(); }
  [[nodiscard]] bool has(std::size_t setting) const { return logs_.contains(setting); }
  [[nodiscard]] double time_us(std::size_t setting) const {
    return std::exp(estimate(logs_.at(setting)).mean);
  }

  [[nodiscard]] Estimate slowdown(std::size_t setting, std::size_t against) const {
    std::vector<double> gaps = logs_.at(setting);
    for (std::size_t i = 0; i < gaps.size(); ++i) gaps[i] -= logs_.at(against)[i];
    return estimate(std::move(gaps));
  }

  /// Each setting's slowdown against the fastest.
  [[nodiscard]] std::map<std::size_t, double> losses() const {
    std::map<std::size_t, double> losses;
    double least = kInfinity;
    for (const auto& [setting, logs] : logs_) {
      least = std::min(least, losses[setting] = slowdown(setting, logs_.begin()->first).mean);
    }
    for (auto& [setting, loss] : losses) loss -= least;
    return losses;
  }

 private:
  std::map<std::size_t, std::vector<double>> logs_;
};

class Finals {
 public:
  Finals(Referee& referee, const Contest& contest) : referee_(referee), contest_(contest) {}

  Standings run() {
    const auto [essential, further] = plan();
    std::vector<std::int64_t> sizes(essential.begin(), essential.end());
    sizes.insert(sizes.end(), further.begin(), further.end());
    compile_ahead(sizes);

    const double sweep_end_s = share_of_rest(kSweepShare);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const double now_s = referee_.clock_s();
      if (now_s < contest_.end_s) {
        measure(sizes[i], (sweep_end_s - now_s) / static_cast<double>(sizes.size() - i));
      } else if (i < essential.size()) {
        points_[sizes[i]] = {};
      }
    }
    while (referee_.clock_s() < contest_.end_s) {
      const std::optional<std::int64_t> tokens = in_widest_change();
      if (!tokens) break;
      measure(*tokens, (contest_.end_s - referee_.clock_s()) / 16);
    }
    return standings();
  }

 private:
  using Sizes = std::set<std::int64_t>;
  using Choices = std::map<std::int64_t, std::size_t>;

  [[nodiscard]] const Steps& incumbent() const { return contest_.rivals.front(); }
  [[nodiscard]] bool measurable(std::int64_t tokens) const {
    return tokens >= 1 && tokens <= contest_.most_tokens &&
           std::ranges::count(contest_.held_out, tokens) == 0;
  }
  [[nodiscard]] double share_of_rest(double share) const {
    return std::lerp(referee_.clock_s(), contest_.end_s, share);
  }

  /// Both sides of each of the incumbent's changes are essential: it then has one setting between
  /// any two neighbours, and was raced at both.
  [[nodiscard]] std::pair<Sizes, Sizes> plan() const {
    Sizes essential;
    Sizes further;
    const auto add_nearest = [&](std::int64_t tokens, std::int64_t direction) {
      while (std::ranges::count(contest_.held_out, tokens) > 0) tokens += direction;
      if (measurable(tokens)) essential.insert(tokens);
    };
    add_nearest(contest_.most_tokens, -1);
    for (const Step& step : incumbent()) {
      add_nearest(step.tokens - 1, -1);
      add_nearest(step.tokens, 1);
    }
    for (int i = 0;; ++i) {
      const std::int64_t tokens = std::llround(std::exp2(static_cast<double>(i) / kPerOctave));
      if (tokens > contest_.most_tokens) break;
      const auto near = essential.lower_bound(tokens - tokens / 16);
      if (!measurable(tokens) || (near != essential.end() && *near <= tokens + tokens / 16))
        continue;
      (i % kPerOctave == 0 ? essential : further).insert(tokens);
    }
    std::erase_if(further, [&](std::int64_t tokens) { return essential.contains(tokens); });
    return {essential, further};
  }

  /// In one go, so that all cores have work. If time is short, every size gets its likeliest.
  void compile_ahead(const std::vector<std::int64_t>& sizes) {
    std::vector<std::pair<std::size_t, Step>> ranked;
    for (const std::int64_t tokens : sizes) {
      for (const Steps& rival : contest_.rivals) {
        ranked.push_back({0, {tokens, setting_at(rival, tokens)}});
      }
      const std::vector<std::size_t>& nominees = nominees_[tokens] = contest_.nominees(tokens);
      for (std::size_t i = 0; i < nominees.size(); ++i) {
        ranked.push_back({i + 1, {tokens, nominees[i]}});
      }
    }
    std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
    std::vector<Step> entries;
    for (const auto& [rank, entry] : ranked) entries.push_back(entry);
    referee_.compile(entries, share_of_rest(kCompileShare));
  }

  Rounds race(std::int64_t tokens, std::vector<std::size_t> settings, std::size_t fewest,
              std::size_t most, double until_s) {
    Rounds rounds;
    for (std::size_t round = 0;
         round < most && !settings.empty() && (round < fewest || referee_.clock_s() < until_s);
         ++round) {
      random_.shuffle(settings);
      const std::vector<double> times_us = referee_.race(tokens, settings);
      for (std::size_t i = 0; i < settings.size(); ++i) {
        if (times_us[i] < kSkipped) {
          rounds.add(settings[i], times_us[i]);
          continue;
        }
        rounds.drop(settings[i]);
        if (times_us[i] > kSkipped) ban(settings[i]);
      }
      std::erase_if(settings, [&](std::size_t setting) { return !rounds.has(setting); });
    }
    return rounds;
  }

  /// A setting that is wrong on one size is not trusted on any.
  void ban(std::size_t setting) {
    banned_.insert(setting);
    for (auto& [tokens, rounds] : points_) rounds.drop(setting);
  }

  [[nodiscard]] std::set<std::size_t> favourites(std::int64_t tokens) const {
    std::set<std::size_t> settings;
    for (const Steps& rival : contest_.rivals) settings.insert(setting_at(rival, tokens));
    const auto add_leaders = [&](const Rounds& rounds) {
      for (const auto& [setting, loss] : rounds.losses()) {
        if (loss <= kTie) settings.insert(setting);
      }
    };
    const auto next = points_.lower_bound(tokens);
    if (next != points_.end()) add_leaders(next->second);
    if (next != points_.begin()) add_leaders(std::prev(next)->second);
    return settings;
  }

  /// The final starts afresh, as a heat's winners were partly lucky.
  void measure(std::int64_t tokens, double allowance_s) {
    const std::size_t holder = setting_at(incumbent(), tokens);
    const std::set<std::size_t> favoured = favourites(tokens);
    std::vector<Step> entries;
    for (const std::size_t setting : favoured) entries.push_back({tokens, setting});
    referee_.compile({{tokens, holder}}, kInfinity);
    referee_.compile(entries, contest_.end_s);

    std::set<std::size_t> field = favoured;
    if (!nominees_.contains(tokens)) nominees_[tokens] = contest_.nominees(tokens);
    field.insert(nominees_[tokens].begin(), nominees_[tokens].end());
    std::erase_if(field, [&](std::size_t setting) { return banned_.contains(setting); });
    const double start_s = referee_.clock_s();
    const Rounds heat =
        race(tokens, {field.begin(), field.end()}, 1, kHeatRounds, start_s + allowance_s / 3);
    if (heat.empty()) fail("no config of the engine's kernel works on {} tokens", tokens);

    std::vector<std::pair<double, std::size_t>> order;
    for (const auto& [setting, loss] : heat.losses()) {
      const double start = setting == holder ? kInfinity : favoured.contains(setting) ? kFavour : 0;
      order.emplace_back(loss - start, setting);
    }
    std::ranges::sort(order);
    order.resize(std::min(order.size(), kFinalists + 1));
    std::vector<std::size_t> finalists;
    for (const auto& [loss, setting] : order) finalists.push_back(setting);
    Rounds rounds =
        race(tokens, finalists, kFewestFinalRounds, kMostFinalRounds, start_s + allowance_s);
    points_[tokens] = std::move(rounds);
  }

  /// With their losses: the fastest of those that beat the incumbent beyond noise, else it alone.
  [[nodiscard]] std::map<std::size_t, double> allowed(std::int64_t tokens) const {
    const Rounds& rounds = points_.at(tokens);
    const std::size_t holder = setting_at(incumbent(), tokens);
    std::map<std::size_t, double> losses = rounds.losses();
    std::erase_if(losses, [&](const auto& entry) {
      if (!rounds.has(holder)) return false;
      const Estimate gain = rounds.slowdown(holder, entry.first);
      return gain.mean <= std::max(gain.noise, kTie);
    });
    if (losses.empty()) return {{holder, 0}};
    double least = kInfinity;
    for (const auto& [setting, loss] : losses) least = std::min(least, loss);
    std::erase_if(losses, [&](const auto& entry) { return entry.second > least + kTie; });
    return losses;
  }

  /// The fewest changes, then the least time: each key costs the engine time on every call, and
  /// each setting a compile.
  [[nodiscard]] Choices choose() const {
    struct Path {
      double cost = 0;
      Choices choices;
    };
    std::vector<Path> paths{{}};
    for (const auto& [tokens, rounds] : points_) {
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
    const Rounds& rounds = points_.at(tokens);
    return !rounds.has(chosen) || !rounds.has(other) ||
           rounds.slowdown(other, chosen).mean > kStake;
  }

  [[nodiscard]] std::optional<std::int64_t> in_widest_change() const {
    std::optional<std::int64_t> found;
    double widest = kClosestSizes;
    Step low;
    for (const auto& [tokens, setting] : choose()) {
      const Step before = std::exchange(low, {tokens, setting});
      const double width = static_cast<double>(tokens) / static_cast<double>(before.tokens);
      if (tokens == points_.begin()->first || setting == before.setting || width <= widest)
        continue;
      std::int64_t middle = between(before.tokens, tokens);
      while (middle < tokens && !measurable(middle)) ++middle;
      if (middle < tokens && (matters(before.tokens, before.setting, setting) ||
                              matters(tokens, setting, before.setting))) {
        found = middle;
        widest = width;
      }
    }
    return found;
  }

  /// Where the incumbent changes too, if it does between these.
  [[nodiscard]] std::int64_t change_between(std::int64_t low, std::int64_t high) const {
    const auto next = std::ranges::upper_bound(incumbent(), low, {}, &Step::tokens);
    return next != incumbent().end() && next->tokens <= high ? next->tokens : between(low, high);
  }

  [[nodiscard]] Standings standings() const {
    Standings result;
    const auto extend = [&](Step step) {
      if (result.steps.empty()) step.tokens = 1;
      if (result.steps.empty() || result.steps.back().setting != step.setting) {
        result.steps.push_back(step);
      }
    };
    std::int64_t before = 0;
    for (const auto& [tokens, setting] : choose()) {
      extend({change_between(before, tokens), setting});
      before = tokens;
      const Rounds& rounds = points_.at(tokens);
      const std::size_t holder = setting_at(incumbent(), tokens);
      if (rounds.empty()) {
        result.unmeasured.push_back(tokens);
        continue;
      }
      const double chosen_us = rounds.time_us(setting);
      const double loss = rounds.has(holder) ? rounds.slowdown(holder, setting).mean : kInfinity;
      result.verdicts.push_back({tokens, chosen_us, chosen_us * std::exp(loss)});
    }
    for (const Step& step : incumbent()) {
      if (step.tokens > before) extend(step);
    }
    return result;
  }

  Referee& referee_;
  const Contest& contest_;
  Random random_{1};
  std::map<std::int64_t, std::vector<std::size_t>> nominees_;
  /// By tokens; empty where time ran out.
  std::map<std::int64_t, Rounds> points_;
  std::set<std::size_t> banned_;
};

}  // namespace

Standings run_finals(Referee& referee, const Contest& contest) {
  return Finals(referee, contest).run();
}

}  // namespace wavetune::detail
