// Scores tables against exhaustive search on simulated GPUs. Prints CSV.
//
//   simulated_bench methods   both models, tuned over the built-in kernels' configs
//   simulated_bench new_gpu   the same configs on an H200: briefly, from an H100's table, and in
//   full simulated_bench priors    fits on few shapes, from another vendor's table and from nothing
#include <cstdio>

#include "family/sampler.hpp"
#include "fit/fit.hpp"
#include "fit/scoring.hpp"
#include "llm_shapes.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "ops/op.hpp"
#include "select/prepared_table.hpp"
#include "tune/tuner.hpp"

namespace wavetune::benchmarks {
namespace {

using detail::Outcome;
using detail::Recording;
using detail::SimMeasurer;

constexpr std::array kFamilies{"gemm", "grouped_gemm", "attention"};
constexpr std::size_t kScoredShapes = 192;
constexpr std::uint64_t kRuns = 3;
/// Of the shapes to fit on.
constexpr std::size_t kDraws = 6;
constexpr std::size_t kShapesInDraw = 40;

/// Every config that fits the GPU, on every shape.
Recording search(SimMeasurer& measurer, std::span<const Shape> shapes, int repeats) {
  const detail::Subject& subject = measurer.subject();
  detail::RecordingBuilder builder(subject.family);
  std::vector<std::size_t> usable;
  for (const auto& status : measurer.prepare(detail::indices(subject.configs.size()),
                                             [](std::size_t) { return true; })) {
    if (status.failure) continue;
    usable.push_back(status.config);
    builder.add_config(subject.configs[status.config], status.resources);
  }
  for (const Shape& shape : shapes) {
    const std::vector<double> times_us = measurer.measure(shape, usable, repeats);
    for (std::size_t c = 0; c < usable.size(); ++c) builder.add(shape, c, times_us[c]);
  }
  return builder.build();
}

Recording search_llm_shapes(SimMeasurer& measurer) {
  return search(measurer, llm_shapes(measurer.subject().family, kScoredShapes, kScoringSeed), 100);
}

Recording search_random_shapes(SimMeasurer& measurer, std::size_t count, std::uint64_t seed,
                               int repeats) {
  detail::ShapeSampler sampler(measurer.subject().family, seed);
  std::vector<Shape> shapes;
  while (shapes.size() < count) {
    if (Shape shape = sampler.anywhere(); measurer.fits(shape)) shapes.push_back(std::move(shape));
  }
  return search(measurer, shapes, repeats);
}

void print(const std::string& label, std::span<const Outcome> outcomes) {
  const Score score = detail::summarise(outcomes);
  fmt::print("{},{:.4f},{:.4f},{:.4f}\n", label, score.geomean, score.p95, score.worst);
}

/// As at run time, where the rows of each expert are known only on the GPU.
detail::Picker run_time_picker(const Selector& table, const Recording& scored) {
  return [table,
          matches = detail::match_configs(table.configs(), scored.configs)](const Shape& shape) {
    const detail::Point point = detail::point_of(table.family(), shape);
    return matches[detail::PreparedTable::of(table).pick_point(point).config];
  };
}

/// A built-in kernel's configs on a simulated GPU.
struct BuiltIn {
  std::string gpu;
  CudaKernel kernel;

  BuiltIn(const char* name, const std::string& device) : gpu(device) {
    const detail::Op& op = *detail::find_op(name);
    kernel = op.tunable(op.target(detail::named_device(gpu)));
  }

  [[nodiscard]] SimMeasurer measurer() const {
    return {kernel, gpu, TuneOptions().memory_limit_bytes};
  }

  [[nodiscard]] Selector tune(const TuneOptions& options) const {
    SimMeasurer fresh = measurer();
    return detail::run_tuner(fresh, options).selector;
  }

  /// Prints a row for each way of tuning.
  void compare(const std::vector<std::pair<std::string, TuneOptions>>& ways) const {
    SimMeasurer judge = measurer();
    const Recording scored = search_llm_shapes(judge);
    for (auto [way, options] : ways) {
      std::vector<Outcome> outcomes;
      for (options.seed = 0; options.seed < kRuns; ++options.seed) {
        std::ranges::copy(detail::score_picks(run_time_picker(tune(options), scored), scored),
                          std::back_inserter(outcomes));
      }
      print(fmt::format("{},{}", detail::family_name(kernel.family.kind), way), outcomes);
    }
  }
};

void methods() {
  fmt::print("family,model,geomean,p95,worst\n");
  TuneOptions paper;
  paper.model = Model::bilinear;
  for (const char* name : kFamilies)
    BuiltIn(name, "h100").compare({{"wave", {}}, {"paper", paper}});
}

void new_gpu() {
  fmt::print("family,way,geomean,p95,worst\n");
  for (const char* name : kFamilies) {
    TuneOptions brief;
    brief.budget_s = 10;
    TuneOptions helped = brief;
    helped.prior = BuiltIn(name, "h100").tune({});
    BuiltIn(name, "h200").compare({{"brief", brief}, {"prior", helped}, {"full", {}}});
  }
}

struct SearchedGpu {
  std::string name;
  detail::Device device;
  Recording fitted;
  Recording scored;

  SearchedGpu(const Family& family, const std::string& gpu, std::uint64_t seed)
      : name(gpu), device(detail::named_device(gpu)) {
    SimMeasurer measurer(family, gpu, TuneOptions().memory_limit_bytes);
    fitted = search_random_shapes(measurer, kDraws * kShapesInDraw, seed, 1);
    scored = search_random_shapes(measurer, kScoredShapes, seed + 1, 100);
  }

  /// Of tables that are each fitted on other shapes.
  [[nodiscard]] std::vector<Outcome> outcomes(std::size_t shapes,
                                              const std::optional<Selector>& prior) const {
    std::vector<Outcome> all;
    const std::size_t stride = std::max(shapes, kShapesInDraw);
    for (std::size_t first = 0; first + shapes <= fitted.trials.size(); first += stride) {
      const Recording part =
          fitted.with_trials([&](std::size_t t) { return t >= first && t < first + shapes; });
      const detail::Table table = detail::fit_table(part, device, {.prior = prior});
      std::ranges::copy(detail::score_picks(detail::table_picker(table, scored), scored),
                        std::back_inserter(all));
    }
    return all;
  }
};

void transfer(const char* family, const SearchedGpu& from, const SearchedGpu& to) {
  const auto table_for = [&](const Recording& recording) {
    return detail::make_selector(detail::fit_table(recording, from.device, {}));
  };
  // Each config gets another's times.
  Recording wrong = from.fitted;
  std::ranges::reverse(wrong.configs);
  const std::map<std::string, std::optional<Selector>> priors{
      {"none", std::nullopt}, {"true", table_for(from.fitted)}, {"wrong", table_for(wrong)}};
  for (const auto& [prior, shapes] : {std::pair{"none", 10},
                                      {"true", 10},
                                      {"none", 40},
                                      {"wrong", 40},
                                      {"none", 120},
                                      {"wrong", 120}}) {
    print(fmt::format("{},{},{},{},{}", family, from.name, to.name, prior, shapes),
          to.outcomes(shapes, priors.at(prior)));
  }
}

void priors() {
  fmt::print("family,from,to,prior,shapes,geomean,p95,worst\n");
  for (const char* name : kFamilies) {
    const Family family = detail::built_in_family(detail::family_kind(name));
    for (const auto& [nvidia, amd] : {std::pair{"a100", "mi308x"}, {"h100", "mi355x"}}) {
      const SearchedGpu one(family, nvidia, kScoringSeed);
      const SearchedGpu other(family, amd, kScoringSeed + 2);
      transfer(name, one, other);
      transfer(name, other, one);
    }
  }
}

}  // namespace
}  // namespace wavetune::benchmarks

int main(int count, char** words) {
  try {
    const std::string study = count == 2 ? words[1] : "";
    if (study == "methods") {
      wavetune::benchmarks::methods();
    } else if (study == "new_gpu") {
      wavetune::benchmarks::new_gpu();
    } else if (study == "priors") {
      wavetune::benchmarks::priors();
    } else {
      wavetune::detail::reject("usage: simulated_bench methods | new_gpu | priors");
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulated_bench: %s\n", error.what());
    return 1;
  }
}
