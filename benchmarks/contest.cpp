#include "contest.hpp"

#include <algorithm>
#include <cstdio>

#include "base/fail.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/driver.hpp"
#include "family/shapes.hpp"
#include "llm_shapes.hpp"
#include "select/prepared_table.hpp"
#include "store/csv.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "tune/search.hpp"

namespace wavetune::benchmarks {
namespace {

/// Longer than the tuner's, so that a chain's first launch, which overlaps nothing, counts less.
constexpr detail::ChainLength kChains{.us = 200, .most_calls = 16};

/// As at run time, where the rows of each expert are known only on the GPU.
Pick pick_of(const Selector& table, const Shape& shape) {
  return detail::PreparedTable::of(table).pick_point(detail::point_of(table.family(), shape));
}

}  // namespace

Contest::Contest(std::vector<Selector> tables, std::span<const Shape> shapes, bool search)
    : device_(detail::current_device()),
      tables_(std::move(tables)),
      first_(detail::read_op_table(tables_.front(), device_)),
      kernel_(first_.op->tunable(first_.target)) {
  if (!search) kernel_.configs.clear();
  searched_ = detail::indices(kernel_.configs.size());
  for (const Shape& shape : shapes) entrants(shape);

  measurer_.emplace(kernel_, true, std::int64_t{8} << 30, 120, kChains);
  for (const auto& outcome : measurer_->prepare(detail::indices(kernel_.configs.size()),
                                                [](std::size_t) { return true; })) {
    if (outcome.failure) {
      detail::fail("[{}] {}", to_string(kernel_.configs[outcome.config]), outcome.failure.reason);
    }
  }
}

Times Contest::run(const Shape& shape, std::span<const Peer> peers) {
  std::vector<std::size_t> entered = entrants(shape);
  entered.push_back(searched_.empty() ? entered.front()
                                      : detail::search(*measurer_, shape, searched_).best);
  std::vector<std::size_t> distinct = entered;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

  std::vector<detail::CudaMeasurer::Peer> calls;
  for (const Peer& peer : peers) calls.push_back(peer.run);
  const double rough_us = measurer_->measure(shape, distinct, 1).front();
  const std::vector<double> times_us =
      measurer_->measure_beside(shape, distinct, calls, 2 * detail::repeats_for(rough_us) + 1);

  std::vector<double> entered_us;
  double oracle_us = std::numeric_limits<double>::infinity();
  for (const std::size_t config : entered) {
    entered_us.push_back(times_us[std::ranges::find(distinct, config) - distinct.begin()]);
    if (config < searched_.size()) oracle_us = std::min(oracle_us, entered_us.back());
  }
  return {{entered_us.begin(), entered_us.end() - 2},
          entered_us[tables_.size()],
          oracle_us,
          {times_us.begin() + std::ssize(distinct), times_us.end()}};
}

std::vector<std::size_t> Contest::entrants(const Shape& shape) {
  std::vector<Config>& configs = kernel_.configs;
  std::vector<std::size_t> entered;
  const auto enter = [&](const Config& config) {
    entered.push_back(std::ranges::find(configs, config) - configs.begin());
    if (entered.back() == configs.size()) configs.push_back(config);
  };
  for (const Selector& table : tables_) enter(table.configs()[pick_of(table, shape).config]);
  enter(first_.op->default_config(first_.target, shape));
  return entered;
}

void score(std::span<const Entry> entries, const std::filesystem::path& recording,
           std::size_t count, std::span<const Peer> peers) {
  std::vector<Selector> tables;
  for (const Entry& entry : entries) {
    tables.push_back(Selector::load(entry.table));
    detail::require_writable(entry.output);
  }
  const Family family = tables.front().family();
  const std::vector<Shape> measured = detail::read_recordings({&recording, 1}, family).shapes();
  const std::vector<Shape> shapes =
      llm_shapes(family, count, kScoringSeed, {measured.begin(), measured.end()});

  std::vector<std::string> header = detail::shape_columns(family);
  header.insert(header.end(), {"wavetune_us", "default_us", "oracle_us", "vendor_us"});
  for (const Peer& peer : peers) header.push_back(peer.name + "_us");
  std::vector<std::string> files(tables.size(), detail::csv_row(header));
  Contest contest(tables, shapes, true);
  cli::ProgressBar bar;
  for (std::size_t s = 0; s < shapes.size(); ++s) {
    const Times times = contest.run(shapes[s], peers);
    for (std::size_t t = 0; t < tables.size(); ++t) {
      std::vector<double> row_us{times.picks_us[t], times.default_us, times.oracle_us,
                                 std::ranges::min(times.peers_us)};
      row_us.insert(row_us.end(), times.peers_us.begin(), times.peers_us.end());
      std::vector<std::string> cells = detail::shape_cells(family, shapes[s]);
      for (const double us : row_us)
        cells.push_back(std::isinf(us) ? "" : fmt::format("{:.2f}", us));
      detail::write_file(entries[t].output, files[t] += detail::csv_row(cells));
    }
    bar.show("searching", s + 1, shapes.size());
  }
}

}  // namespace wavetune::benchmarks

/// `score` for torch_bench.py, whose peers are PyTorch's. `run` returns 0 unless the peer failed.
extern "C" int wavetune_score(const char* const* tables, const char* const* outputs,
                              std::size_t table_count, const char* recording, std::size_t shapes,
                              const char* const* names, std::size_t peer_count,
                              int (*run)(std::size_t peer, const std::int64_t* shape,
                                         std::size_t length, void* const* buffers, void* stream)) {
  using namespace wavetune;
  try {
    std::vector<benchmarks::Peer> peers;
    for (std::size_t i = 0; i < peer_count; ++i) {
      peers.push_back(
          {names[i], [=](const Shape& shape, std::span<void* const> buffers, Stream stream) {
             if (run(i, shape.data(), shape.size(), buffers.data(), stream) != 0) {
               detail::fail("{} failed", names[i]);
             }
           }});
    }
    std::vector<benchmarks::Entry> entries;
    for (std::size_t i = 0; i < table_count; ++i) entries.push_back({tables[i], outputs[i]});
    benchmarks::score(entries, recording, shapes, peers);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
