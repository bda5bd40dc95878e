#include "report/figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/numbers.hpp"
#include "report/chart.hpp"

namespace wavetune::detail {
namespace {

constexpr double kStaircaseWaves = 6;
constexpr std::size_t kMostDots = 3000;

/// The dimensions that the figures vary; the others are held at a typical value.
std::pair<std::size_t, std::size_t> plotted_dimensions(const Family& family) {
  return family.dimensions.size() > 1 ? descriptor_of(family).plotted
                                      : std::pair<std::size_t, std::size_t>{};
}

double low_end(const Dimension& range) { return std::max(static_cast<double>(range.min), 1.0); }
double high_end(const Dimension& range) {
  return std::max(static_cast<double>(range.max), low_end(range));
}

std::int64_t whole(double value) { return std::llround(std::min(value, 0x1p62)); }

/// The power of two nearest the middle of each range, on a log scale.
Shape typical_point(const Family& family) {
  Shape point;
  for (const Dimension& range : family.dimensions) {
    const double middle = std::exp2(std::round(std::log2(low_end(range) * high_end(range)) / 2));
    point.push_back(std::clamp(whole(middle), range.min, range.max));
  }
  descriptor_of(family).mend(point);
  return point;
}

/// Nothing where the point is no valid shape.
std::optional<Shape> shape_at(const PreparedTable& prepared, const Point& point) {
  try {
    static_cast<void>(prepared.pick_point(point));
    return even_shape(prepared.table().family, point);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string held_text(const Family& family, const Shape& point,
                      std::initializer_list<std::size_t> varied) {
  std::string text;
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (std::ranges::count(varied, i) == 0)
      text += fmt::format(" {}={}", family.dimensions[i].name, point[i]);
  }
  return text.empty() ? "" : ", at" + text;
}

struct Sample {
  const Trial* trial;
  int config;
  core::Extent extent;
  double measured_us;
};

std::vector<Sample> samples_of(const PreparedTable& prepared, const Recording& recording) {
  const auto in_table = match_configs(recording.configs, prepared.table().configs);
  std::vector<Sample> samples;
  for (const Trial& trial : recording.trials) {
    for (const Timing& timing : trial.timings) {
      if (!in_table[timing.config] || timing.failed()) continue;
      const auto config = static_cast<int>(in_table[timing.config].value());
      samples.push_back({&trial, config,
                         extent_of(recording.family, prepared.tiling(config), trial.shape),
                         timing.latency_us});
    }
  }
  return samples;
}

/// The config that is picked for a large shape: its blocks are heavy enough to show clear steps.
int staircase_config(const PreparedTable& prepared, Shape point, std::size_t swept) {
  const Family& family = prepared.table().family;
  point[swept] = whole(high_end(family.dimensions[swept]) / 2);
  descriptor_of(family).mend(point);
  const auto shape = shape_at(prepared, point);
  return shape ? prepared.pick(*shape).config : 0;
}

std::string steps_chart(const PreparedTable& prepared, std::span<const Sample> samples) {
  const Table& table = prepared.table();
  Shape point = typical_point(table.family);
  const int config = staircase_config(prepared, point, plotted_dimensions(table.family).first);

  // The sweep adds blocks a few at a time and leaves their length alone.
  const FamilyDescriptor& descriptor = descriptor_of(table.family);
  const core::Tile& tile = prepared.tiling(config).tile();
  const std::int64_t depth =
      std::llround(descriptor.loop_anchors.at(descriptor.loop_anchors.size() / 2)) * tile.split_k;
  std::vector<ChartPoint> curve;
  double loops = 1;
  for (std::int64_t value = 1; value < std::int64_t{1} << 40 && curve.size() < 2000;
       value += value / 128 + 1) {
    point[0] = value;
    const auto shape = descriptor.shape_of_grid != nullptr
                           ? descriptor.shape_of_grid(table.family, tile, 4, value, depth)
                           : shape_at(prepared, point);
    if (!shape) continue;
    const core::Extent extent = extent_of(table.family, prepared.tiling(config), *shape);
    const ChartPoint next{extent.blocks / table.device.sms,
                          prepared.predict_us(config, *shape) / std::max(extent.loops, 1.0)};
    if (next.x > kStaircaseWaves && !curve.empty()) break;
    if (curve.empty() || next.x != curve.back().x) curve.push_back(next);
    loops = std::max(extent.loops, 1.0);
  }
  if (curve.empty()) return {};

  Chart chart({"waves (blocks / SMs)", 0, kStaircaseWaves},
              {"µs per loop iteration", 0, 1.25 * std::ranges::max(curve, {}, &ChartPoint::y).y});
  chart.line(curve, series_colour(0));
  chart.label(series_colour(0), fmt::format("predicted, at L = {:.0f}", loops));
  for (const Sample& sample : samples) {
    if (sample.config != config || sample.extent.loops < loops / 2) continue;
    chart.dot({sample.extent.blocks / table.device.sms, sample.measured_us / sample.extent.loops},
              series_colour(5),
              fmt::format("{}: {:.1f} µs", describe_shape(table.family, sample.trial->shape),
                          sample.measured_us));
  }
  if (!samples.empty())
    chart.label(series_colour(5), fmt::format("measured, on shapes with L ≥ {:.0f}", loops / 2));
  return chart.figure("Latency per loop iteration of " +
                      short_label(table.configs[config], table.configs) + '.');
}

std::string accuracy_chart(const PreparedTable& prepared, std::vector<Sample> samples) {
  std::erase_if(samples, [](const Sample& sample) {
    return sample.measured_us > 1.5 * sample.trial->best()->latency_us;
  });
  if (samples.empty()) return {};
  Random(1).shuffle(samples);
  samples.resize(std::min(samples.size(), kMostDots));
  const auto [least, most] = std::ranges::minmax(samples, {}, &Sample::measured_us);
  const double low = least.measured_us / 1.5;
  const double high = most.measured_us * 1.5;
  Chart chart({"predicted µs", low, high, true}, {"measured µs", low, high, true});
  std::vector<double> errors;
  for (const Sample& sample : samples) {
    const double predicted_us =
        std::max(prepared.predict_us(sample.config, sample.trial->shape), 1e-6);
    errors.push_back(std::fabs(predicted_us / sample.measured_us - 1));
    chart.dot({predicted_us, sample.measured_us}, series_colour(0),
              describe_shape(prepared.table().family, sample.trial->shape));
  }
  chart.line(std::array<ChartPoint, 2>{{{low, low}, {high, high}}}, "#888", 1);
  return chart.figure(
      fmt::format("The table's configs wherever they are within 1.5× of the best. The "
                  "median error is {:.1f}%.",
                  100 * median(errors)));
}

}  // namespace

std::string short_label(const Config& config, std::span<const Config> among) {
  Config label;
  for (const Config::Entry& entry : config.entries()) {
    const auto differs = [&](const Config& other) {
      const Config::Value* value = other.find(entry.first);
      return value == nullptr || *value != entry.second;
    };
    if (std::ranges::any_of(among, differs)) label.set(entry.first, entry.second);
  }
  return to_string(label.entries().empty() ? config : label);
}

std::string staircase_figure(const PreparedTable& prepared, const Recording* recording) {
  const std::vector<Sample> samples =
      recording != nullptr ? samples_of(prepared, *recording) : std::vector<Sample>{};
  return steps_chart(prepared, samples) + accuracy_chart(prepared, samples);
}

std::string winners_figure(const PreparedTable& prepared) {
  constexpr int kColumns = 80;
  constexpr int kRows = 36;
  constexpr std::size_t kLegendEntries = 12;
  const Table& table = prepared.table();
  const auto [across, up] = plotted_dimensions(table.family);
  const Dimension& x_range = table.family.dimensions[across];
  const Dimension& y_range = table.family.dimensions[up];
  const auto at = [](const Dimension& range, double share) {
    return low_end(range) * std::pow(std::max(high_end(range) / low_end(range), 2.0), share);
  };

  Shape point = typical_point(table.family);
  std::map<int, std::vector<std::pair<int, int>>> cells;
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) {
      point[up] = whole(at(y_range, (row + 0.5) / kRows));
      point[across] = whole(at(x_range, (column + 0.5) / kColumns));
      if (const auto shape = shape_at(prepared, point))
        cells[prepared.pick(*shape).config].emplace_back(column, row);
    }
  }
  std::vector<int> by_area;
  for (const auto& entry : cells) by_area.push_back(entry.first);
  std::ranges::stable_sort(by_area, std::greater{},
                           [&](int config) { return cells[config].size(); });

  Chart chart({x_range.name, at(x_range, 0), at(x_range, 1), true},
              {across == up ? "" : y_range.name, at(y_range, 0), at(y_range, 1), true}, 1120, 400);
  for (std::size_t rank = 0; rank < by_area.size(); ++rank) {
    const std::string label = short_label(table.configs[by_area[rank]], table.configs);
    for (const auto& [column, row] : cells[by_area[rank]]) {
      chart.cell({at(x_range, 1.0 * column / kColumns), at(y_range, 1.0 * row / kRows)},
                 {at(x_range, (column + 1.0) / kColumns), at(y_range, (row + 1.0) / kRows)},
                 series_colour(rank), label);
    }
    if (rank < kLegendEntries) chart.label(series_colour(rank), label);
  }
  return chart.figure(fmt::format(
      "{} of the table's {} configs are picked here{}. Point at a cell for its config.",
      by_area.size(), table.configs.size(), held_text(table.family, point, {across, up})));
}

std::string slowdown_figure(std::span<const Baseline> pickers) {
  Chart chart({"slowdown against the best measured config", 1, 1.3},
              {"% of shapes within it", 0, 101});
  for (std::size_t i = 0; i < pickers.size(); ++i) {
    std::vector<double> slowdowns;
    for (const Outcome& outcome : pickers[i].outcomes) {
      if (outcome.scored()) slowdowns.push_back(outcome.slowdown());
    }
    if (slowdowns.empty() || pickers[i].name == "oracle") continue;
    std::ranges::sort(slowdowns);
    std::vector<ChartPoint> curve;
    for (int step = 0; step <= 300; ++step) {
      const double slowdown = 1 + step / 1000.0;
      const auto within = std::ranges::upper_bound(slowdowns, slowdown) - slowdowns.begin();
      curve.push_back(
          {slowdown, 100.0 * static_cast<double>(within) / static_cast<double>(slowdowns.size())});
    }
    chart.line(curve, series_colour(i), i == 0 ? 3 : 1.5);
    chart.label(series_colour(i), pickers[i].name);
  }
  return chart.figure("Higher and further left is better.");
}

}  // namespace wavetune::detail
