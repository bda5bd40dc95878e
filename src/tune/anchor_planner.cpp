#include "tune/anchor_planner.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "family/sampler.hpp"
#include "family/tiling.hpp"
#include "select/core/bilinear.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kMostSamples = 2'000'000;
/// A grid at most this much wider than tall counts as near-square.
constexpr double kSquareEnough = 2;

/// A shape with `least` to `most` blocks of about `loops` iterations: the largest whose grid is
/// near-square, else the squarest. Nothing if the interval is empty.
std::optional<Shape> anchor_shape(const Family& family, const core::Tile& tile, std::int64_t least,
                                  std::int64_t most, double loops) {
  const std::int64_t depth = std::llround(loops) * tile.split_k;
  std::optional<Shape> best;
  double best_aspect = std::numeric_limits<double>::infinity();
  for (std::int64_t tiles = most / tile.split_k;
       tiles >= ceil_div(least, tile.split_k) && best_aspect > kSquareEnough; --tiles) {
    for (auto rows = static_cast<std::int64_t>(std::sqrt(tiles)); rows > 0; --rows) {
      if (tiles % rows != 0) continue;
      auto shape = descriptor_of(family).shape_of_grid(family, tile, rows, tiles / rows, depth);
      if (!shape) continue;
      const double aspect = static_cast<double>(tiles) / static_cast<double>(rows * rows);
      if (aspect < best_aspect) best = std::move(shape);
      best_aspect = std::min(aspect, best_aspect);
      break;
    }
  }
  return best;
}

/// Shapes by interval. Where the mapping cannot be run backwards, random shapes are
/// sorted into waves, intervals and anchors, and each place keeps the one nearest its anchor.
std::vector<std::vector<Shape>> sieve_shapes(const PlanInputs& inputs, const Tiling& tiling,
                                             int waves, int intervals,
                                             std::span<const double> anchors) {
  constexpr int kDraws = 20'000;
  const Family& family = inputs.subject.family;
  ShapeSampler sampler(family, inputs.seed);
  std::map<std::pair<std::int64_t, std::size_t>, std::pair<double, Shape>> kept;
  for (int i = 0; i < kDraws; ++i) {
    Shape shape = sampler.anywhere();
    const core::Extent extent = extent_of(family, tiling, shape);
    const double slot = std::ceil(extent.blocks * intervals / inputs.subject.device.sms) - 1;
    if (slot < 0 || slot >= waves * intervals) continue;
    const std::size_t anchor = core::nearest_anchor(anchors.data(), anchors.size(), extent.loops);
    const std::pair candidate{std::fabs(extent.loops - anchors[anchor]), std::move(shape)};
    auto& place =
        kept.try_emplace({static_cast<std::int64_t>(slot), anchor}, candidate).first->second;
    place = std::min(place, candidate);
  }
  std::vector<std::vector<Shape>> shapes(intervals);
  for (const auto& [place, entry] : kept) shapes[place.first % intervals].push_back(entry.second);
  return shapes;
}

std::vector<std::vector<Shape>> build_shapes(const Subject& subject, const Tiling& tiling,
                                             int waves, int intervals,
                                             std::span<const double> anchors) {
  std::vector<std::vector<Shape>> shapes(intervals);
  const std::int64_t sms = subject.device.sms;
  for (std::int64_t slot = 0; slot < std::int64_t{waves} * intervals; ++slot) {
    for (const double loops : anchors) {
      if (auto shape = anchor_shape(subject.family, tiling.tile(), slot * sms / intervals + 1,
                                    (slot + 1) * sms / intervals, loops)) {
        shapes[slot % intervals].push_back(std::move(*shape));
      }
    }
  }
  return shapes;
}

}  // namespace

AnchorPlanner::AnchorPlanner(const PlanInputs& inputs, int waves, int intervals,
                             std::span<const double> loop_anchors)
    : inputs_(inputs) {
  const Subject& subject = inputs_.subject;
  const Recording known = inputs_.journal.recording(inputs_.ready);
  std::set<std::pair<Shape, std::size_t>> measured;
  for (const Trial& trial : known.trials) {
    for (const Timing& timing : trial.timings)
      measured.emplace(trial.shape, inputs_.ready[timing.config]);
  }
  const auto macros = group_by_macro(subject.family, known.configs);
  if (macros.size() * waves * intervals * loop_anchors.size() > kMostSamples) {
    reject("that plan has more than {} shapes; lower the waves, intervals or loop anchors",
           kMostSamples);
  }

  std::vector<std::vector<Request>> passes(intervals);
  for (std::vector<std::size_t> configs : macros) {
    const Tiling tiling(subject.family, known.configs[configs.front()]);
    for (std::size_t& config : configs) config = inputs_.ready[config];
    auto shapes = descriptor_of(subject.family).shape_of_grid == nullptr
                      ? sieve_shapes(inputs_, tiling, waves, intervals, loop_anchors)
                      : build_shapes(subject, tiling, waves, intervals, loop_anchors);
    for (int pass = 0; pass < intervals; ++pass) {
      for (Shape& shape : shapes[pass]) {
        const auto done = [&](std::size_t config) { return measured.contains({shape, config}); };
        if (std::ranges::all_of(configs, done) || !inputs_.limits.fits(shape)) continue;
        passes[pass].push_back({std::move(shape), configs, 1});
      }
    }
  }
  Random random(inputs_.seed);
  for (std::vector<Request>& pass : passes) {
    random.shuffle(pass);
    std::ranges::move(pass, std::back_inserter(plan_));
  }
}

std::optional<Request> AnchorPlanner::ask(double seconds_left) {
  if (next_ == plan_.size() || seconds_left <= longest_s_) return std::nullopt;
  return plan_[next_];
}

void AnchorPlanner::tell(std::span<const double> latencies_us) {
  const Request& request = plan_[next_++];
  inputs_.journal.add(request.shape, request.configs, latencies_us);
  double cost_s = 0;
  for (const double latency_us : latencies_us)
    cost_s += latency_us >= kSkipped ? 0 : inputs_.limits.costs().run_s(latency_us);
  longest_s_ = std::max(longest_s_, cost_s);
}

std::optional<double> AnchorPlanner::share_done() const {
  return plan_.empty() ? 1 : static_cast<double>(next_) / static_cast<double>(plan_.size());
}

}  // namespace wavetune::detail
