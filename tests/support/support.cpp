#include "support/support.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>

#include "family/sampler.hpp"
#include "fit/fit.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"

namespace wavetune::test {
namespace {

namespace fs = std::filesystem;

class Sandbox final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    std::string name = (fs::temp_directory_path() / "wavetune-test-XXXXXX").string();
    folder_ = mkdtemp(name.data());
    fs::current_path(folder_);
    setenv("WAVETUNE_CACHE_DIR", (folder_ / "cache").c_str(), 1);
    if (const char* cubins = std::getenv("WAVETUNE_TEST_CUBINS")) {
      fs::create_directory("cache");
      fs::create_directory_symlink(cubins, "cache/cubins");
    }
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    fs::current_path(folder_.parent_path());
    fs::remove_all(folder_);
  }

  fs::path folder_;
};

}  // namespace

std::string source_file(const std::string& relative) { return WAVETUNE_SOURCE "/" + relative; }

std::string shipped(Family::Kind family, const std::string& part) {
  return source_file(fmt::format("data/h100/{}.{}.csv.gz", detail::family_name(family), part));
}

detail::Recording read_shipped(Family::Kind family, const std::string& part) {
  const fs::path path = shipped(family, part);
  return detail::read_recordings({&path, 1}, detail::built_in_family(family));
}

detail::Recording parse(const std::string& csv, const Family& family) {
  detail::RecordingBuilder builder(family);
  detail::parse_recording(csv, "test.csv", builder);
  return builder.build();
}

detail::Recording toy_recording(int sms, std::size_t shapes, std::uint64_t seed) {
  using detail::ceil_div;
  detail::RecordingBuilder builder(Family::gemm());
  detail::ShapeSampler sampler(Family::gemm(), seed);
  while (builder.shape_count() < shapes) {
    const Shape shape = sampler.anywhere();
    for (const int m : {16, 64, 128}) {
      for (const int n : {64, 192}) {
        const auto waves = ceil_div(ceil_div(shape[0], m) * ceil_div(shape[1], n), sms);
        const double step_us = m * n * 1.5e-5 + (m + n) * 6e-4;
        builder.add(shape,
                    builder.add_config({{"block_m", m}, {"block_n", n}, {"block_k", 64}}, {}),
                    3 + static_cast<double>(waves * ceil_div(shape[2], 64)) * step_us);
      }
    }
  }
  return builder.build();
}

detail::Recording toy_custom_recording() {
  using detail::ceil_div;
  const Family family =
      Family::custom({{"tokens", 1, 20000}, {"width", 64, 8192, 64}}, "cdiv(tokens, rows)",
                     "cdiv(width, step)", "4 * tokens * width");
  detail::RecordingBuilder builder(family);
  detail::ShapeSampler sampler(family, 1);
  while (builder.shape_count() < 80) {
    const Shape shape = sampler.anywhere();
    for (const int rows : {1, 4, 16}) {
      for (const int step : {128, 1024}) {
        const Config config{
            {"rows", rows}, {"step", step}, {"order", step > 128 ? "wide" : "tall"}};
        const auto steps = ceil_div(ceil_div(shape[0], rows), 132) * ceil_div(shape[1], step);
        builder.add(shape, builder.add_config(config, {}),
                    2 + static_cast<double>(steps) * (0.05 + rows * step * 1e-4));
      }
    }
  }
  return builder.build();
}

detail::Table small_table(Family::Kind family, Model model) {
  FitOptions options;
  options.model = model;
  const detail::Recording recording =
      family == Family::Kind::custom
          ? toy_custom_recording()
          : read_shipped(family, "scatter").with_trials([](std::size_t t) { return t < 50; });
  return detail::fit_table(recording, detail::named_device("h100"), options);
}

Finished shell(const std::string& command) {
  const std::string line = fmt::format("({}) >.out 2>.err", command);
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, detail::read_file(".out"),
          detail::read_file(".err")};
}

Finished cli(const std::string& arguments) {
  return shell("'" WAVETUNE_BUILD "/wavetune' " + arguments);
}

}  // namespace wavetune::test

int main(int count, char** words) {
  testing::InitGoogleMock(&count, words);
  testing::UnitTest::GetInstance()->listeners().Append(new wavetune::test::Sandbox);
  return RUN_ALL_TESTS();
}
