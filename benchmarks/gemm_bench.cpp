// Times a table's picks beside the default rule, exhaustive search and cuBLAS, on LLM shapes.
//
//   gemm_bench gpu    prints the short name of the GPU, or fails if it is not a Hopper
//   gemm_bench demo TABLE
//   gemm_bench score RECORDING TABLE=OUTPUT.csv [TABLE=OUTPUT.csv ...]
//
// RECORDING is what the tuner measured; none of its shapes is scored on.
#include <algorithm>
#include <cstdio>

#include "cli/command.hpp"
#include "cli/progress_bar.hpp"
#include "cublas.hpp"
#include "cuda/cuda_measurer.hpp"
#include "cuda/driver.hpp"
#include "llm_shapes.hpp"
#include "ops/gemm/default_rule.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/gemm/space.hpp"
#include "ops/gemm/table.hpp"
#include "ops/gemm/tunable.hpp"
#include "select/fail.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "tune/search.hpp"

namespace wavetune::benchmarks {
namespace {

using detail::GemmVariant;

constexpr std::size_t kScoredShapes = 192;
constexpr std::size_t kDemoShapes = 24;
constexpr std::uint64_t kSeed = 2604;

struct Times {
  /// One for each table.
  std::vector<double> picks_us;
  double default_us;
  double oracle_us;
  double vendor_us;
};

class Contest {
 public:
  Contest(std::vector<Selector> tables, std::span<const Shape> shapes, bool search)
      : tables_(std::move(tables)), rule_(device_) {
    if (search) variants_ = detail::gemm_space(device_);
    searched_ = detail::indices(variants_.size());
    for (const Shape& shape : shapes) entrants(shape);

    measurer_.emplace(detail::tunable_gemm(device_, DataType::bf16, variants_), true,
                      std::int64_t{6} << 30);
    for (const auto& outcome :
         measurer_->prepare(detail::indices(variants_.size()), [](std::size_t) { return true; })) {
      if (!outcome.failure.empty())
        detail::fail("[{}] {}", to_string(variants_[outcome.config].config()), outcome.failure);
    }
    cublas_.emplace(DataType::bf16);
  }

  [[nodiscard]] const detail::Device& device() const { return device_; }

  /// The search only names its winner. All figures come from one last interleaved round, in which
  /// a config that is entered twice runs once.
  Times run(const Shape& shape) {
    std::vector<std::size_t> entered = entrants(shape);
    entered.push_back(searched_.empty() ? entered.front()
                                        : detail::search(*measurer_, shape, searched_).best);
    std::vector<std::size_t> distinct = entered;
    std::ranges::sort(distinct);
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

    const std::array<detail::CudaMeasurer::Peer, 2> peers{
        [&](const Shape& size, auto buffers) { cublas_->gemm(size, buffers); },
        [&](const Shape& size, auto buffers) { cublas_->lt_matmul(size, buffers); }};
    // This first round also lets cuBLAS load its kernels.
    const double rough_us = measurer_->measure_beside(shape, distinct, peers, 1).front();
    const std::vector<double> times_us =
        measurer_->measure_beside(shape, distinct, peers, 2 * detail::repeats_for(rough_us) + 1);

    std::vector<double> entered_us;
    double oracle_us = std::numeric_limits<double>::infinity();
    for (const std::size_t variant : entered) {
      entered_us.push_back(times_us[std::ranges::find(distinct, variant) - distinct.begin()]);
      if (variant < searched_.size()) oracle_us = std::min(oracle_us, entered_us.back());
    }
    return {{entered_us.begin(), entered_us.end() - 2},
            entered_us[tables_.size()],
            oracle_us,
            std::min(times_us[distinct.size()], times_us.back())};
  }

 private:
  /// Each table's pick, then the default rule's, as indices into variants_.
  std::vector<std::size_t> entrants(const Shape& shape) {
    std::vector<std::size_t> entered;
    const auto enter = [&](const GemmVariant& variant) {
      entered.push_back(std::ranges::find(variants_, variant) - variants_.begin());
      if (entered.back() == variants_.size()) variants_.push_back(variant);
    };
    for (const Selector& table : tables_)
      enter(detail::variants_of(table, device_)[table.select(shape).config]);
    enter(rule_.variants()[rule_.pick(shape[0], shape[1], shape[2])]);
    return entered;
  }

  detail::Device device_ = detail::current_device();
  std::vector<Selector> tables_;
  detail::DefaultRule rule_;
  /// The tuner's space first, if it is searched.
  std::vector<GemmVariant> variants_;
  std::vector<std::size_t> searched_;
  std::optional<detail::CudaMeasurer> measurer_;
  std::optional<Cublas> cublas_;
};

void demo(const std::string& table) {
  std::vector<Shape> shapes = llm_shapes(kDemoShapes, kSeed + 1);
  std::ranges::sort(shapes);
  Contest contest({Selector::load(table)}, shapes, false);
  std::vector<std::vector<std::string>> rows{
      {"m", "n", "k", "wavetune_us", "default_us", "cublas_us", "vs default", "vs cuBLAS"}};
  std::vector<double> over_default;
  std::vector<double> over_vendor;
  for (const Shape& shape : shapes) {
    const Times times = contest.run(shape);
    over_default.push_back(times.default_us / times.picks_us[0]);
    over_vendor.push_back(times.vendor_us / times.picks_us[0]);
    rows.push_back({std::to_string(shape[0]), std::to_string(shape[1]), std::to_string(shape[2]),
                    fmt::format("{:.1f}", times.picks_us[0]),
                    fmt::format("{:.1f}", times.default_us), fmt::format("{:.1f}", times.vendor_us),
                    fmt::format("{:.2f}x", over_default.back()),
                    fmt::format("{:.2f}x", over_vendor.back())});
  }
  fmt::print(
      "{}On {}, bf16, cold weights: {:.2f}x the default rule and {:.2f}x cuBLAS (geometric "
      "means)\n",
      cli::aligned(rows), contest.device().name, detail::geometric_mean(over_default),
      detail::geometric_mean(over_vendor));
}

void score(const std::filesystem::path& recording, std::span<const std::string> assignments) {
  std::vector<Selector> tables;
  std::vector<std::string> outputs;
  for (const std::string& assignment : assignments) {
    const auto [table, output] = cli::split_assignment(assignment, "score");
    tables.push_back(Selector::load(table));
    detail::require_writable(outputs.emplace_back(output));
  }
  const std::vector<Shape> measured =
      detail::read_recordings({&recording, 1}, Family::gemm()).shapes();
  const std::vector<Shape> shapes =
      llm_shapes(kScoredShapes, kSeed, {measured.begin(), measured.end()});

  Contest contest(tables, shapes, true);
  std::vector<std::string> files(tables.size(),
                                 "m,n,k,wavetune_us,default_us,oracle_us,vendor_us\n");
  cli::ProgressBar bar;
  for (std::size_t s = 0; s < shapes.size(); ++s) {
    const Shape& shape = shapes[s];
    const Times times = contest.run(shape);
    for (std::size_t t = 0; t < tables.size(); ++t) {
      files[t] +=
          fmt::format("{},{},{},{:.2f},{:.2f},{:.2f},{:.2f}\n", shape[0], shape[1], shape[2],
                      times.picks_us[t], times.default_us, times.oracle_us, times.vendor_us);
    }
    bar.show("searching", s + 1, shapes.size());
  }
  for (std::size_t t = 0; t < tables.size(); ++t) detail::write_file(outputs[t], files[t]);
}

void run(std::span<const std::string> words) {
  if (words.size() == 1 && words[0] == "gpu") {
    const detail::Device device = detail::current_device();
    detail::require_hopper(device);
    fmt::print("{}\n", detail::short_name(device));
  } else if (words.size() == 2 && words[0] == "demo") {
    demo(words[1]);
  } else if (words.size() >= 3 && words[0] == "score") {
    score(words[1], words.subspan(2));
  } else {
    detail::reject("usage: gemm_bench gpu | demo TABLE | score RECORDING TABLE=OUTPUT.csv...");
  }
}

}  // namespace
}  // namespace wavetune::benchmarks

int main(int count, char** words) {
  try {
    wavetune::benchmarks::run(std::vector<std::string>(words + 1, words + count));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gemm_bench: %s\n", error.what());
    return 1;
  }
}
