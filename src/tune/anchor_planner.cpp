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

using Kind = Family::Kind;

constexpr std::size_t kMostSamples = 2'000'000;
/// A grid at most this much wider than tall counts as near-square.
constexpr double kSquareEnough = 2;

struct TileGrid {
  std::int64_t rows;
  std::int64_t columns;
};

/// The largest near-square grid of `least` to `most` tiles, else the squarest, with no more than
/// `most_rows` rows. Nothing if the interval is empty.
std::optional<TileGrid> grid_between(std::int64_t least, std::int64_t most,
                                     std::int64_t most_rows) {
  std::optional<TileGrid> best;
  const auto aspect = [](const TileGrid& grid) {
    return static_cast<double>(grid.columns) / static_cast<double>(grid.rows);
  };
  for (std::int64_t tiles = most; tiles >= std::max<std::int64_t>(least, 1); --tiles) {
    auto rows =
        std::min(static_cast<std::int64_t>(std::sqrt(static_cast<double>(tiles))), most_rows);
    while (tiles % rows != 0) --rows;
    const TileGrid grid{rows, tiles / rows};
    if (!best || aspect(grid) < aspect(*best)) best = grid;
    if (aspect(grid) <= kSquareEnough) break;
  }
  return best;
}

/// A shape with `least` to `most` blocks of about `loops` iterations. Grouped GEMM is profiled as
/// one group, attention as multi-head.
std::optional<Shape> anchor_shape(const Family& family, const core::Tile& tile, std::int64_t least,
                                  std::int64_t most, double loops) {
  const std::int64_t depth = std::llround(loops) * tile.split_k;
  const bool causal = family.kind == Kind::attention && family.dimensions.back().max > 0;
  // Under the mask, the mean block walks at least half of the queries' own keys.
  const std::int64_t most_rows =
      causal ? std::max<std::int64_t>(2 * depth * tile.n / tile.m - 1, 1) : most;
  const auto grid = grid_between(ceil_div(least, tile.split_k), most / tile.split_k, most_rows);
  if (!grid) return std::nullopt;
  const std::int64_t rows = grid->rows * tile.m;
  if (family.kind != Kind::attention) return Shape{rows, grid->columns * tile.n, depth * tile.k};
  const std::int64_t keys =
      causal ? std::max(depth * tile.n + (rows - tile.m) / 2, rows) : depth * tile.n;
  return Shape{
      1, grid->columns, grid->columns, rows, keys, family.dimensions[5].max, causal ? 1 : 0};
}

/// Shapes by interval. A custom family's formulas cannot be run backwards, so random shapes are
/// sorted into waves, intervals and anchors, and each place keeps the one nearest its anchor.
std::vector<std::vector<Shape>> sieve_shapes(const Campaign& campaign, const Tiling& tiling,
                                             int waves, int intervals,
                                             std::span<const double> anchors) {
  constexpr int kDraws = 20'000;
  const Family& family = campaign.subject.family;
  ShapeSampler sampler(family, campaign.seed);
  std::map<std::pair<std::int64_t, std::size_t>, std::pair<double, Shape>> kept;
  for (int i = 0; i < kDraws; ++i) {
    Shape shape = sampler.anywhere();
    const core::Extent extent = extent_of(family, tiling, shape);
    const double slot = std::ceil(extent.blocks * intervals / campaign.subject.device.sms) - 1;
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

AnchorPlanner::AnchorPlanner(Campaign campaign, int waves, int intervals,
                             std::span<const double> loop_anchors)
    : campaign_(std::move(campaign)) {
  const Subject& subject = campaign_.subject;
  const Recording known = campaign_.journal.recording(campaign_.ready);
  std::set<std::pair<Shape, std::size_t>> measured;
  for (const Trial& trial : known.trials) {
    for (const Timing& timing : trial.timings)
      measured.emplace(trial.shape, campaign_.ready[timing.config]);
  }
  const auto macros = group_by_macro(subject.family, known.configs);
  if (macros.size() * waves * intervals * loop_anchors.size() > kMostSamples) {
    reject("that plan has more than {} shapes; lower the waves, intervals or loop anchors",
           kMostSamples);
  }

  std::vector<std::vector<Request>> passes(intervals);
  for (std::vector<std::size_t> configs : macros) {
    const Tiling tiling(subject.family, known.configs[configs.front()]);
    for (std::size_t& config : configs) config = campaign_.ready[config];
    auto shapes = subject.family.kind == Kind::custom
                      ? sieve_shapes(campaign_, tiling, waves, intervals, loop_anchors)
                      : build_shapes(subject, tiling, waves, intervals, loop_anchors);
    for (int pass = 0; pass < intervals; ++pass) {
      for (Shape& shape : shapes[pass]) {
        const auto done = [&](std::size_t config) { return measured.contains({shape, config}); };
        if (std::ranges::all_of(configs, done) || !campaign_.fits(shape)) continue;
        passes[pass].push_back({std::move(shape), configs, 1});
      }
    }
  }
  Random random(campaign_.seed);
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
  campaign_.journal.add(request.shape, request.configs, latencies_us);
  double cost_s = 0;
  for (const double latency_us : latencies_us)
    cost_s += latency_us >= kSkipped ? 0 : campaign_.costs.run_s(latency_us);
  longest_s_ = std::max(longest_s_, cost_s);
}

std::optional<double> AnchorPlanner::share_done() const {
  return plan_.empty() ? 1 : static_cast<double>(next_) / static_cast<double>(plan_.size());
}

}  // namespace wavetune::detail
