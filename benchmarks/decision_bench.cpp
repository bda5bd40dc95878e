// What a decision and a table load cost on this host, beside cuBLASLt's heuristic where it can run.
// Prints CSV.
//
//   decision_bench [Google Benchmark's flags] TABLE...
//
// A Selector keeps no memo, and the shapes are random, so every decision is on an unseen shape.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <filesystem>

#include "cublas.hpp"
#include "cuda/driver.hpp"
#include "family/sampler.hpp"
#include "llm_shapes.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::benchmarks {
namespace {

constexpr std::size_t kShapes = 4096;

/// Twice: back to back, where the processor may overlap one decision's end with the next one's
/// start, and chained, where each shape waits for the pick before it.
template <typename TypedShape, typename Nudge>
void add_decisions(const std::string& name, const Selector& selector,
                   const std::vector<TypedShape>& shapes, Nudge nudge) {
  benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
    std::size_t next = 0;
    for ([[maybe_unused]] auto step : state)
      benchmark::DoNotOptimize(selector.select(shapes[next++ % kShapes]));
  });
  benchmark::RegisterBenchmark((name + "/chained").c_str(), [=](benchmark::State& state) {
    std::size_t next = 0;
    int config = 0;
    for ([[maybe_unused]] auto step : state) {
      TypedShape shape = shapes[next++ % kShapes];
      nudge(shape) += config >> 30;
      config = selector.select(shape).config;
    }
    benchmark::DoNotOptimize(config);
  });
}

void add_table(const std::filesystem::path& path) {
  const Selector selector = Selector::load(path);
  const std::string name = path.stem().string();
  benchmark::RegisterBenchmark(("load/" + name).c_str(), [=](benchmark::State& state) {
    for ([[maybe_unused]] auto step : state) benchmark::DoNotOptimize(Selector::load(path));
  });

  Family family = detail::built_in_family(selector.family().kind);
  if (family.kind == Family::Kind::grouped_gemm) family.dimensions[0] = {"experts", 128, 128};
  detail::ShapeSampler sampler(family, 7);
  const auto draw = [&](const auto& typed) {
    std::vector<decltype(typed(Shape()))> shapes;
    while (shapes.size() < kShapes) shapes.push_back(typed(sampler.anywhere()));
    return shapes;
  };
  const auto k = [](auto& shape) -> auto& { return shape.k; };
  if (family.kind == Family::Kind::gemm) {
    add_decisions("select/" + name, selector,
                  draw([](const Shape& s) { return GemmShape{s[0], s[1], s[2]}; }),
                  [](GemmShape& shape) -> auto& { return shape.m; });
  } else if (family.kind == Family::Kind::attention) {
    add_decisions("select/" + name, selector, draw([](const Shape& s) {
                    return AttentionShape{s[0], s[1], s[2], s[3], s[4], s[5], true};
                  }),
                  [](AttentionShape& shape) -> auto& { return shape.q_len; });
  } else {
    static std::vector<std::vector<std::int32_t>> histograms;
    add_decisions("select/" + name, selector, draw([](const Shape& s) {
                    return GroupedGemmShape{histograms.emplace_back(s.begin(), s.end() - 2), s[128],
                                            s[129]};
                  }),
                  k);
    add_decisions("select_total/" + name, selector, draw([](const Shape& s) {
                    return GroupedGemmTotal{std::reduce(s.begin(), s.end() - 2), 128, s[128],
                                            s[129]};
                  }),
                  k);
  }
}

class CsvReporter final : public benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override {
    fmt::print("benchmark,time_ns,vector_path\n");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      fmt::print("{},{:.1f},{}\n", run.run_name.function_name, run.GetAdjustedRealTime(),
                 detail::usable_deciders().back().name);
    }
  }
};

void add_cublas() {
  std::shared_ptr<Cublas> cublas;
  try {
    cublas = std::make_shared<Cublas>(DataType::bf16);
  } catch (const Error& error) {
    fmt::print(stderr, "cuBLASLt is not timed: {}\n", error.what());
    return;
  }
  const std::vector<Shape> shapes = llm_shapes(Family::gemm(), kShapes, 7);
  cublas->heuristic_ns({24, 1024, 1024});
  // The library remembers its answers, so the second pass over the same shapes is its cache hit.
  for (const char* name : {"cublaslt_heuristic/new_shape", "cublaslt_heuristic/known_shape"}) {
    benchmark::RegisterBenchmark(
        name,
        [=](benchmark::State& state) {
          std::size_t next = 0;
          for ([[maybe_unused]] auto step : state)
            state.SetIterationTime(cublas->heuristic_ns(shapes[next++]) * 1e-9);
        })
        ->UseManualTime()
        ->Iterations(kShapes)
        ->Repetitions(1);
  }
}

}  // namespace
}  // namespace wavetune::benchmarks

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  try {
    for (int i = 1; i < count; ++i) wavetune::benchmarks::add_table(words[i]);
    wavetune::benchmarks::add_cublas();
    wavetune::benchmarks::CsvReporter reporter;
    benchmark::RunSpecifiedBenchmarks(&reporter);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "decision_bench: %s\n", error.what());
    return 1;
  }
}
