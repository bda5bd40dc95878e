// Tables whose shapes fall into classes, and recordings with given columns or without tiles.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "export/cpp_header.hpp"
#include "family/sampler.hpp"
#include "fit/class_fit.hpp"
#include "fit/fit.hpp"
#include "fit/scoring.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "store/table_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// The toy recording, with each timing multiplied by `factor(shape, config)`. Every third k is odd.
template <typename Factor>
Recording changed(std::size_t shapes, std::uint64_t seed, const Factor& factor) {
  Recording recording = toy_recording(132, shapes, seed);
  for (std::size_t t = 0; t < shapes; ++t) {
    Trial& trial = recording.trials[t];
    if (t % 3 == 0) trial.shape[2] -= 1;
    for (Timing& timing : trial.timings) timing.latency_us *= factor(trial.shape, timing.config);
  }
  return recording;
}

float slow_if_odd(const Shape& shape, std::size_t config) {
  return config % 2 == 0 ? 1.0F : shape[2] % 16 == 0 ? 0.5F : 20.0F;
}

Table fitted(const Recording& recording, const FitOptions& options = {}) {
  return fit_table(recording, named_device("h100"), options);
}

Score score_of(const Table& table, const Recording& recording) {
  return summarise(score_picks(table_picker(parse_table(to_json(table)), recording), recording));
}

TEST(Classes, ConfigsThatCrawlOnAnOddWidthAreKeptFromIt) {
  const Table table = fitted(changed(150, 1, slow_if_odd));
  EXPECT_THAT(describe_classes(table), HasSubstr("the alignment of k"));
  EXPECT_LT(score_of(table, changed(90, 2, slow_if_odd)).geomean, 1.03);

  make_selector(table).save("t.json");
  EXPECT_THAT(cli("explain t.json m=9 n=512 k=512").out, HasSubstr("k is a multiple of 16"));
  EXPECT_EQ(cli("report t.json").status, 0);
}

TEST(Classes, APriorsCliffHoldsWithFewShapesAndWithMany) {
  const Selector prior = make_selector(fitted(changed(300, 1, slow_if_odd)));
  for (const std::size_t shapes : {10, 60}) {
    const Table table = fitted(changed(shapes, 3, slow_if_odd), {.prior = prior});
    EXPECT_LT(score_of(table, changed(90, 2, slow_if_odd)).geomean, 1.03) << shapes;
  }
}

TEST(Classes, AConfigThatSlowsPastASizeIsKeptBelowIt) {
  const auto cliff = [](const Shape& shape, std::size_t config) {
    return config != 0 ? 1.0F : shape[1] <= 4096 ? 0.2F : 8.0F;
  };
  const Table table = fitted(changed(200, 1, cliff));
  EXPECT_THAT(describe_classes(table), HasSubstr("the size of n"));
  EXPECT_LT(score_of(table, changed(90, 2, cliff)).geomean, 1.05);
}

TEST(Classes, NoiseAndCleanTimingsMakeNone) {
  Random random(3);
  const auto noise = [&](const Shape&, std::size_t) {
    return static_cast<float>(std::exp(0.1 * random.normal()));
  };
  EXPECT_STREQ(model_name(fitted(changed(150, 1, noise))), "wave");
  EXPECT_STREQ(model_name(fitted(toy_recording())), "wave");
}

TEST(Classes, FixedConfigsServeWhereNoCurveDoes) {
  const auto chequered = [](const Shape& shape, std::size_t config) {
    const std::size_t winner =
        (shape[1] > 2048 ? 1 : 0) + (shape[2] > 2048 ? 2 : 0) + (shape[2] % 2) * 2;
    return config == winner ? 1e-3F : 1.0F;
  };
  const Recording recording = changed(200, 1, chequered);
  const Table table = fitted(recording);
  EXPECT_THAT(describe_classes(table), Not(HasSubstr("; 0 of them")));
  EXPECT_EQ(score_of(table, changed(90, 2, chequered)).p95, 1);
  EXPECT_LE(fitted(recording, {.max_configs = 3}).configs.size(), 3);
}

TEST(Classes, EveryWayToAskGivesTheSamePick) {
  const Selector selector = make_selector(fitted(changed(150, 1, slow_if_odd)));
  write_file("t.hpp", to_cpp_header(table_of(selector), "t"));
  std::string calls;
  std::string expected;
  for (const Shape& shape : changed(30, 2, slow_if_odd).shapes()) {
    const int config = selector.select(shape).config;
    EXPECT_EQ(selector.select(GemmShape{shape[0], shape[1], shape[2]}).config, config);
    calls += fmt::format(R"(std::printf("%d ", t::select({}, {}, {}).config);)", shape[0], shape[1],
                         shape[2]);
    expected += fmt::format("{} ", config);
  }
  write_file("main.cpp", "#include <cstdio>\n#include \"t.hpp\"\nint main() {" + calls + "}");
  EXPECT_EQ(shell(WAVETUNE_CXX " -std=gnu++17 -Wall -Wextra -Werror main.cpp && ./a.out").out,
            expected);
}

TEST(Classes, ADamagedOneIsRefused) {
  const auto sound = nlohmann::json::parse(to_json(fitted(changed(150, 1, slow_if_odd))));
  const auto refuses = [&](const char* where, const nlohmann::json& value, const char* words) {
    nlohmann::json damaged = sound;
    damaged["model"][nlohmann::json::json_pointer(where)] = value;
    EXPECT_THAT([&] { Selector::from_json(damaged.dump()); }, rejects(words)) << where;
  };
  const nlohmann::json& first = sound["model"]["classes"][0];
  refuses("/classes", nlohmann::json::array(), "no class");
  refuses("/classes", nlohmann::json::array({first}), "the last class");
  refuses("/classes/0/when/0", {{"dimension", "k"}, {"multiple_of", 0}}, "cannot be tested");
  refuses("/classes/0/when/0/dimension", "q", "cannot be tested");
  refuses("/classes/0/configs/0", 99, "config 99");
  refuses("/classes/1/given", {{"dtype", "fp8"}}, "class");
}

/// Odd configs are the fast ones in "=fp8" with a window, and the slow ones otherwise.
void write_with_given(const std::string& path, std::uint64_t seed) {
  const Recording toy = toy_recording(132, 50, seed);
  std::string text = "m,n,k,DType,window,block_m,block_n,block_k,number,latency_us\n";
  for (const auto& [dtype, window] : {std::pair{"bf16", 0}, {"=fp8", 0}, {"=fp8", 128}}) {
    for (const auto& [shape, timings] : toy.trials) {
      for (const auto& [c, latency_us] : timings) {
        const Config& config = toy.configs[c];
        text +=
            fmt::format("{},{},{},{},{},{},{},{},{},{}\n", shape[0], shape[1], shape[2], dtype,
                        window, config.at("block_m"), config.at("block_n"), config.at("block_k"), c,
                        latency_us * ((c % 2 == 1) == (window > 0) ? 1 : 100));
      }
    }
  }
  write_file(path, text);
}

TEST(Given, ColumnsAreAskedForAndNeverChosen) {
  write_with_given("a.csv", 1);
  write_with_given("b.csv", 2);
  const std::string fit = "fit a.csv --family gemm --device h100 -o t.json";
  EXPECT_THAT(cli(fit).err, AllOf(HasSubstr("\"DType\" looks like"), HasSubstr("--given")));
  EXPECT_THAT(cli(fit + " --given dtype,layout").err, HasSubstr("\"layout\" is given"));
  EXPECT_THAT(cli(fit + " --given dtype,m").err, HasSubstr("\"m\" is given"));
  ASSERT_EQ(cli(fit + " --given dtype,window").status, 0);

  const Selector table = Selector::load("t.json");
  EXPECT_EQ(table.configs().front().find("window"), nullptr);
  EXPECT_THAT([&] { (void)table.select(GemmShape{8, 512, 512}); }, rejects("dtype, window"));
  const auto parity = [&](const char* dtype, int window) {
    const Pick pick =
        table.given({{"window", window}, {"dtype", dtype}}).select(GemmShape{8, 512, 512});
    return table.configs()[pick.config].at("number") % 2;
  };
  EXPECT_EQ(
      std::tuple(parity("=fp8", 0), parity("=fp8", 128), parity("=fp8", 200), parity("bf16", 128)),
      std::tuple(0, 1, 1, 0));
  EXPECT_THAT([&] { parity("int4", 0); }, rejects("nothing for \"window=0 dtype=int4\"; it has"));

  const auto scored = nlohmann::json::parse(cli("evaluate t.json b.csv --json").out);
  EXPECT_EQ(scored["shapes"], 150);
  EXPECT_LT(scored["geomean"], 1.05);
  write_file("s.csv", "m,n,k,window,dtype\n8,512,512,128,=fp8\n");
  EXPECT_THAT(cli("select t.json --shapes s.csv").out,
              AllOf(HasSubstr("k,dtype,window,"), HasSubstr("512,'=fp8,128,")));
  EXPECT_EQ(cli("explain t.json m=8 n=512 k=512 dtype=bf16 window=0").status, 0);
  for (const std::string command : {"export t.json", "report t.json b.csv"}) {
    EXPECT_THAT(cli(command).err, HasSubstr("a value for each of: dtype, window"));
    EXPECT_EQ(cli(command + " --given dtype=bf16 --given window=0").status, 0);
  }
}

TEST(NoTiles, ATablePicksAmongLibraries) {
  const auto as_libraries = [](Recording recording) {
    for (std::size_t c = 0; c < recording.configs.size(); ++c)
      recording.configs[c] = {{"library", fmt::format("lib{}", c)}};
    return recording;
  };
  const Table table = fitted(as_libraries(toy_recording(132, 300, 1)));
  EXPECT_LT(score_of(table, as_libraries(toy_recording(132, 90, 2))).geomean, 1.1);
  EXPECT_THAT([] { parse("m,n,k,block_m,latency_us\n1,2,3,16,5\n"); }, rejects("block_n"));
}

TEST(Sampling, WidthsThatMayBeAnythingAreDrawnBothAlignedAndNot) {
  Family family = Family::gemm();
  family.dimensions[2].multiple = 1;
  ShapeSampler sampler(family, 1);
  int aligned = 0;
  for (int i = 0; i < 200; ++i)
    aligned += sampler.anywhere(ShapeSampler::Widths::often_aligned)[2] % 16 == 0 ? 1 : 0;
  EXPECT_THAT(aligned, AllOf(testing::Gt(90), testing::Lt(160)));
}

}  // namespace
}  // namespace wavetune::test
