// Times a table's picks beside the default rule, exhaustive search and cuBLAS, on LLM shapes.
//
//   gemm_bench gpu    prints the short name of the GPU, or fails if it is not a Hopper
//   gemm_bench demo TABLE
//   gemm_bench score RECORDING TABLE=OUTPUT.csv [TABLE=OUTPUT.csv ...]
//
// RECORDING is what the tuner measured; none of its shapes is scored on.
#include <algorithm>
#include <cstdio>

#include "base/fail.hpp"
#include "cli/terminal.hpp"
#include "contest.hpp"
#include "cublas.hpp"
#include "cuda/driver.hpp"
#include "llm_shapes.hpp"

namespace wavetune::benchmarks {
namespace {

constexpr std::size_t kScoredShapes = 192;
constexpr std::size_t kDemoShapes = 24;

std::vector<Peer> cublas_peers() {
  detail::ensure_context();
  const auto cublas = std::make_shared<Cublas>(DataType::bf16);
  return {{"cublas", [=](const auto&... call) { cublas->gemm(call...); }},
          {"cublaslt", [=](const auto&... call) { cublas->lt_matmul(call...); }}};
}

void demo(const std::string& table) {
  std::vector<Shape> shapes = llm_shapes(Family::gemm(), kDemoShapes, kScoringSeed + 1);
  std::ranges::sort(shapes);
  Contest contest({Selector::load(table)}, shapes, false);
  const std::vector<Peer> peers = cublas_peers();
  std::vector<std::vector<std::string>> rows{
      {"m", "n", "k", "wavetune_us", "default_us", "cublas_us", "vs default", "vs cuBLAS"}};
  std::vector<double> over_default;
  std::vector<double> over_vendor;
  for (const Shape& shape : shapes) {
    const Times times = contest.run(shape, peers);
    const double vendor_us = std::ranges::min(times.peers_us);
    over_default.push_back(times.default_us / times.picks_us[0]);
    over_vendor.push_back(vendor_us / times.picks_us[0]);
    rows.push_back({std::to_string(shape[0]), std::to_string(shape[1]), std::to_string(shape[2]),
                    fmt::format("{:.1f}", times.picks_us[0]),
                    fmt::format("{:.1f}", times.default_us), fmt::format("{:.1f}", vendor_us),
                    fmt::format("{:.2f}x", over_default.back()),
                    fmt::format("{:.2f}x", over_vendor.back())});
  }
  fmt::print(
      "{}On {}, bf16, cold weights: {:.2f}x the default rule and {:.2f}x cuBLAS (geometric "
      "means)\n",
      cli::aligned(rows), contest.device().name, detail::geometric_mean(over_default),
      detail::geometric_mean(over_vendor));
}

void run(std::span<const std::string> words) {
  if (words.size() == 1 && words[0] == "gpu") {
    detail::require_hopper(detail::current_device());
    fmt::print("{}\n", detail::short_name(detail::current_device()));
  } else if (words.size() == 2 && words[0] == "demo") {
    demo(words[1]);
  } else if (words.size() >= 3 && words[0] == "score") {
    std::vector<Entry> entries;
    for (const std::string& assignment : words.subspan(2)) {
      const auto [table, output] = cli::split_assignment(assignment, "score");
      entries.push_back({table, output});
    }
    score(entries, words[1], kScoredShapes, cublas_peers());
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
