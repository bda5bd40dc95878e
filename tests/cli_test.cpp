#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using testing::StartsWith;

class Cli : public testing::Test {
  void SetUp() override {
    write_file("train.csv.gz", to_csv(toy_recording()));
    write_file("test.csv", to_csv(toy_recording(132, 40, 2)));
    const Finished fitted = cli("fit train.csv.gz --family gemm --device h100 -o t.json");
    ASSERT_EQ(fitted.status, 0) << fitted.err;
    ASSERT_THAT(fitted.out, HasSubstr("held-out slowdown: 1.0"));
  }
};

TEST_F(Cli, SelectGivesOneRowForEachInputRowInOrder) {
  write_file("s.csv", "k,m,n\n4096,4000,8192\n4096,2,8192\n4096,4000,8192\n4096,999999,8192\n");
  const Finished run = cli("select t.json --shapes s.csv");
  EXPECT_THAT(split(run.out, '\n'),
              testing::ElementsAre("m,n,k,block_m,block_n,block_k,predicted_us,in_range",
                                   StartsWith("4000,8192,4096,128,192,64,"),
                                   StartsWith("2,8192,4096,16,64,64,"), StartsWith("4000,"),
                                   testing::EndsWith(",0"), ""));
  EXPECT_THAT(run.err, HasSubstr("outside the profiled range: 1"));
  EXPECT_EQ(cli("select t.json --shapes /dev/stdin < s.csv").out, run.out);
}

TEST_F(Cli, RunningAgainAddsConfigs) {
  std::vector<std::size_t> configs;
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(cli("tune gemm --device sim:h100 --budget 2s --recording r.csv").err,
                HasSubstr("run again to add more"));
    configs.push_back(parse(read_file("r.csv")).configs.size());
  }
  EXPECT_GT(configs[1], configs[0] * 3 / 2);
}

TEST_F(Cli, AFullLogDoesNotCostTheTable) {
  EXPECT_EQ(cli("fit train.csv.gz --family gemm --device h100 -o u.json 2>/dev/full").status, 0);
  EXPECT_EQ(read_file("u.json"), read_file("t.json"));
}

TEST_F(Cli, EvaluatePrintsJsonWithBaselines) {
  const auto json = nlohmann::json::parse(cli("evaluate t.json test.csv --json").out);
  EXPECT_THAT(json.at("geomean").get<double>(), AllOf(testing::Ge(1), testing::Le(1.01)));
  EXPECT_GE(json.at("worst"), json.at("p95"));
  EXPECT_GT(json.at("decision_ns"), 0);
  EXPECT_EQ(json.at("baselines").size(), 6);
  EXPECT_EQ(json["baselines"]["fixed"]["fitted_on"], "cross-validation");
  EXPECT_THAT(cli("evaluate --train train.csv.gz t.json test.csv").out,
              testing::ContainsRegex("nearest .* train"));
}

TEST_F(Cli, ExplainShowsBlocksLoopsAndWaves) {
  const Finished run = cli("explain t.json n=8448 m=1536 k=4096 --top 2");
  EXPECT_THAT(run.out, testing::ContainsRegex("rank +predicted_us +G +L +waves +block_m"));
  EXPECT_THAT(run.out, testing::ContainsRegex("\n1 +[0-9.]+ +528 +64 +4.00 +128 +192 +64\n2 "));
}

TEST_F(Cli, ListsExportsAndReports) {
  EXPECT_THAT(cli("configs t.json").out,
              AllOf(StartsWith("block_m,block_n,block_k\n"), HasSubstr("\n128,192,64\n")));
  EXPECT_THAT(cli("export t.json --format cpp").out, HasSubstr("namespace wavetune_gemm {"));
  EXPECT_EQ(cli("report t.json test.csv -o r.html").status, 0);
  EXPECT_THAT(read_file("r.html"), HasSubstr("Worst shapes"));
}

TEST_F(Cli, FitsACustomFamily) {
  write_file("c.csv", to_csv(toy_custom_recording()));
  ASSERT_EQ(cli("fit c.csv --family custom --dimensions tokens,width --blocks 'cdiv(tokens, rows)' "
                "--loops 'cdiv(width, step)' --device a100 --sms 132 --pin order=wide -o c.json")
                .status,
            0);
  EXPECT_THAT(cli("explain c.json tokens=2112 width=2048").out,
              testing::ContainsRegex("\n1 +[0-9.]+ +132 +2 +1.00 +16 +1024 +wide"));
}

TEST_F(Cli, TunesOnASimulatedDeviceAndRefines) {
  const Finished first = cli("tune attention --device sim:mi308x --budget 4s --max-configs 5");
  EXPECT_THAT(first.out, AllOf(HasSubstr("cache/tables/attention-sim-mi308x"),
                               HasSubstr("held-out slowdown, simulated")))
      << first.err;
  EXPECT_THAT(cli("tune attention --device sim:mi308x --budget 2 -o a.json").err,
              HasSubstr("from earlier runs"));
  EXPECT_THAT(cli("tune gemm --device sim:h20 --model bilinear --waves 2 --intervals 2 "
                  "--loop-anchors 4,16 -o b.json")
                  .out,
              HasSubstr("bilinear model"));
}

TEST_F(Cli, SimulateShowsAStepBecomingALine) {
  EXPECT_THAT(cli("simulate --deviation 0,0.5").out,
              testing::ContainsRegex("wave 6: 1.00.*wave 6: 0.0"));
  EXPECT_THAT(cli("simulate --device a100 --deviation 0 --csv").out,
              HasSubstr("\n0,108,1.0000\n0,109,2.0000\n"));
}

TEST_F(Cli, BadInputGetsOneLineAndStatus2AndTouchesNothing) {
  write_file("bad.csv", "m,n,k\n1,2,3\n4,-5,6\n");
  const std::string table = read_file("t.json");
  const std::string fit = "fit train.csv.gz --family gemm --device h100 ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no command"},
      {"tuen", "unknown command \"tuen\""},
      {"select t.json", "--shapes is required"},
      {"select absent.json --shapes bad.csv", "cannot read absent.json"},
      {"select test.csv --shapes bad.csv", "test.csv is not a usable table"},
      {"select t.json --shapes bad.csv", "bad.csv, line 3: n must be at least 1"},
      {"explain t.json m=1 n=8", "lacks k"},
      {"explain t.json m=1 n=8 k=x", "k must be an integer"},
      {"fit absent.csv --family gemm --device h100 -o t.json", "cannot read absent.csv"},
      {"fit train.csv.gz --family attention --device h100 -o t.json",
       "no header with the columns batch"},
      {"fit train.csv.gz --family gem --device h100 -o t.json", "unknown family"},
      {"fit train.csv.gz --family gemm --device h101 -o t.json", "unknown device"},
      {fit + "-o train.csv.gz", "would be overwritten"},
      {fit + "-o nowhere/t.json", "there is no folder nowhere"},
      {fit + "--model cubic -o t.json", "unknown model"},
      {fit + "--waves 4 -o t.json", "no meaning without --model bilinear"},
      {fit + "--max-configs 0 -o t.json", "--max-configs takes an integer from 1"},
      {fit + "--pin block_m -o t.json", "takes NAME=VALUE"},
      {"tune gemm --budget soon -o t.json", "--budget takes a number"},
      {"tune attention --head-dim 96 -o t.json", "head_dim must be 64 or 128"},
      {"tune gemm --skew 1 -o t.json", "--skew"},
      {"tune grouped_gemm --skew 11 -o t.json", "routing skew must be"},
      {"evaluate t.json " + shipped(Family::Kind::gemm, "llm"), "none of the table's configs"},
      {"export t.json --format rust", "unknown format"},
      {"report t.json -o t.json", "would be overwritten"},
      {"configs t.json --compile", "not for the built-in GEMM"},
  };
  for (const auto& [arguments, message] : cases) {
    const Finished run = cli(arguments);
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_EQ(run.out, "") << arguments;
    EXPECT_THAT(split(trim(run.err), '\n'), testing::ElementsAre(HasSubstr(message)));
  }
  EXPECT_EQ(read_file("t.json"), table);
}

TEST_F(Cli, WithoutAGpuTuneSaysSoAndKeepsTheOldTable) {
  const std::string table = read_file("t.json");
  const Finished run =
      shell("CUDA_VISIBLE_DEVICES= '" WAVETUNE_BUILD "/wavetune' tune gemm -o t.json");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(split(trim(run.err), '\n'),
              testing::ElementsAre(AllOf(HasSubstr("NVIDIA GPU"), HasSubstr("sim:h100"))));
  EXPECT_EQ(read_file("t.json"), table);
}

TEST_F(Cli, AFullDiskIsAFailure) {
  EXPECT_EQ(cli("configs t.json > /dev/full").status, 1);
  EXPECT_THAT(cli("export t.json -o /dev/full").err, HasSubstr("No space left"));
}

TEST_F(Cli, EveryCommandHasHelpWithExamples) {
  // The refusal of an unknown command lists all that there are.
  const std::string refusal = cli("unknown").err;
  const std::size_t list = refusal.find("from ") + 5;
  const std::string names =
      replace_all(refusal.substr(list, refusal.find(" (see") - list), " ", "");
  EXPECT_THAT(split(names, ','), testing::IsSupersetOf({"tune", "shapes", "check", "moe"}));
  const std::string with_none = names + ',';
  for (const std::string_view name : split(with_none, ',')) {
    const Finished run = cli(fmt::format("{} --help", name));
    EXPECT_EQ(run.status, 0);
    EXPECT_THAT(run.out, HasSubstr(fmt::format("Examples:\n  wavetune {}", name)));
  }
}

TEST(Released, AProgramStillPrintsTheSame) {
  const Finished run = shell(fmt::format("'{}/tests/released_program' '{}'", WAVETUNE_BUILD,
                                         source_file("tests/fixtures")));
  EXPECT_EQ(run.out, read_file(source_file("tests/released/program.txt"))) << run.err;
}

TEST_F(Cli, AnInstalledCopyServesAnotherProjectWithoutCuda) {
  const Finished run = shell(
      fmt::format("'{0}' --install '{1}' --prefix p && '{0}' -S '{2}' -B b "
                  "-DCMAKE_PREFIX_PATH=$PWD/p && '{0}' --build b && b/select t.json 4000 8192 4096",
                  WAVETUNE_CMAKE, WAVETUNE_BUILD, source_file("examples")));
  EXPECT_THAT(run.out, HasSubstr("with block_m=128")) << run.err;
  EXPECT_THAT(shell("ldd p/bin/wavetune b/rms_norm").out,
              AllOf(HasSubstr("libwavetune"), Not(HasSubstr("libcu")), Not(HasSubstr("libnv"))));
}

}  // namespace
}  // namespace wavetune::test
