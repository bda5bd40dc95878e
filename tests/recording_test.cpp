#include <fmt/core.h>

#include "base/text.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "store/shape_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

constexpr const char* kHeader = "m,n,k,block_m,block_n,block_k,latency_us\n";

std::string plain() {
  return std::string(kHeader) + "4,4096,64,16,32,64,12.5\n4,4096,64,32,32,64,7.25\n";
}

std::string utf16(const std::string& ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xfe\xff" : "\xff\xfe";
  for (const char c : ascii) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

TEST(Recording, ReadsShapesConfigsAndResources) {
  const Recording recording =
      parse("m,n,k,block_m,block_n,block_k,order,registers,latency_us\n4,8,16,1,2,3,rows,40,9.5\n");
  EXPECT_EQ(recording.trials.at(0).shape, (Shape{4, 8, 16}));
  EXPECT_EQ(recording.configs.at(0),
            (Config{{"block_m", 1}, {"block_n", 2}, {"block_k", 3}, {"order", "rows"}}));
  EXPECT_EQ(recording.resources.at(0), (Resources{40, 0, 0}));
  EXPECT_EQ(recording.trials[0].timings.at(0).latency_us, 9.5);
}

TEST(Recording, ReadsTheSameHoweverItWasSaved) {
  const std::vector<std::string> forms{
      "\xef\xbb\xbf" + plain(),
      replace_all(plain(), "\n", "\r\n"),
      replace_all(plain(), "\n", "\r"),
      replace_all(plain(), ",", "\t"),
      replace_all(replace_all(plain(), ",", ";"), ".", ","),
      replace_all(plain(), ",", " , "),
      replace_all(plain(), "\n", ",\n,,,\n\n"),
      replace_all(plain(), "4096", "\"4096.0\""),
      replace_all(plain(), "block_", "BLOCK_SIZE_"),
      upper_case(plain()),
      utf16(plain(), false),
      utf16(plain(), true),
      "Timings, caf\xe9 \"draft\n\n" + plain(),
      plain() + plain(),
      "# made by a script\n# " + plain(),
      "# " + replace_all(replace_all(plain(), ",", " "), "4096", "4.096000e+03"),
      ("latency_ms,k,n,m,block_m,block_n,block_k\n"
       "0.0125,64,4096,4,16,32,64\n7.25e-3,64,4096,4,32,32,64"),
      (",m,n,k,block_m,block_n,block_k,latency_us\n"
       "0,4,4096,64,16,32,64,12.5\n1,4,4096,64,32,32,64,7.25\n"),
  };
  for (const std::string& form : forms)
    EXPECT_EQ(to_csv(parse(form)), to_csv(parse(plain()))) << form;
}

TEST(Recording, TextKeepsItsLettersOrIsRefused) {
  const auto with_order = [](const std::string& order) {
    return "m,n,k,block_m,block_n,block_k,order,latency_us\n4,64,64,16,32,64," + order + ",1\n";
  };
  const Config::Value wanted = "caf\xc3\xa9";
  EXPECT_EQ(*parse(with_order("caf\xc3\xa9")).configs[0].find("order"), wanted);
  EXPECT_EQ(*parse(utf16(with_order("caf\xe9"), true)).configs[0].find("order"), wanted);
  EXPECT_THAT([&] { parse(with_order("caf\xe9")); }, rejects("save it as UTF-8"));
  EXPECT_THAT([&] { parse(replace_all(with_order("rows"), "order", "the_order_of_a_caf\xe9")); },
              rejects(R"(: "the_order_of_a_caf\xe9" is in a charset)"));
  EXPECT_THAT([] { parse(utf16(plain(), false) + 'x'); }, rejects("test.csv: it starts as UTF-16"));
}

TEST(Recording, CombinesRepeatsByMedianAndKeepsFailures) {
  const Recording recording = parse(std::string(kHeader) +
                                    "1,8,8,1,1,1,5\n1,8,8,1,1,1,100\n1,8,8,1,1,1,6\n"
                                    "1,8,8,2,1,1,inf\n1,8,8,3,1,1,NaN\n1,8,8,4,1,1,\n");
  const Trial& trial = recording.trials.at(0);
  EXPECT_EQ(trial.best()->latency_us, 6);
  EXPECT_EQ(std::ranges::count_if(trial.timings, &Timing::failed), 3);
}

TEST(Recording, NamesTheLineAndColumnOfAMistake) {
  const auto with_row = [](const char* row) { return [=] { parse(plain() + row); }; };
  EXPECT_THAT(with_row("4,x,64,16,32,64,1"),
              rejects("test.csv, line 4, column \"n\": \"x\" is not an integer"));
  EXPECT_THAT(with_row("4,16.000,64,16,32,64,1"), rejects("\"16.000\" is not an integer"));
  EXPECT_THAT(with_row("-4,8,64,16,32,64,1"), rejects("line 4: m must be at least 0"));
  EXPECT_THAT(with_row("4,8,64,0,32,64,1"), rejects("line 4: block_m must be from 1"));
  EXPECT_THAT(with_row("4,8,64,16,32,64,-1"), rejects("column \"latency_us\""));
  EXPECT_THAT(with_row("4,1.05E+06,64,16,32,64,1"), rejects("is not an integer"));
  EXPECT_THAT(with_row("4,8,64,16,32,64,1,5"), rejects("has no column in the header"));
  EXPECT_THAT(with_row("4,8,64,16"), rejects("ends before the column \"block_n\""));
  EXPECT_THAT(with_row("4,8,\"64,16"), rejects("never closed"));
}

/// The latencies of a file that has them in these cells.
std::vector<float> latencies(char separator, const std::vector<std::string>& cells) {
  std::string text = "m|n|k|block_m|block_n|block_k|latency_us\n";
  for (std::size_t i = 0; i < cells.size(); ++i) {
    text += fmt::format("8|8|8|{}|1|1|\"{}\"\n", i + 1, cells[i]);
  }
  const Recording recording = parse(replace_all(text, "|", {&separator, 1}));
  std::vector<float> values;
  for (const Timing& timing : recording.trials.at(0).timings) values.push_back(timing.latency_us);
  return values;
}

TEST(Recording, TheColumnShowsWhetherAMarkSeparatesThousands) {
  using testing::ElementsAre;
  for (const char separator : {',', ';', '\t'}) {
    EXPECT_THAT(latencies(separator, {"1,250", "7.5"}), ElementsAre(1250, 7.5));
    EXPECT_THAT(latencies(separator, {"1,250", "7,5"}), ElementsAre(1.25, 7.5));
    EXPECT_THAT(latencies(separator, {"1.250", "7,5"}), ElementsAre(1250, 7.5));
    EXPECT_THAT(latencies(separator, {"1,250", "0,500"}), ElementsAre(1.25, 0.5));
    EXPECT_THAT(latencies(separator, {"1,250", "2,000,000"}), ElementsAre(1250, 2e6));
    EXPECT_THAT(latencies(separator, {"1,250.5", "1.250,5"}), ElementsAre(1250.5, 1250.5));
    EXPECT_THAT(latencies(separator, {"1.250", "7.500"}), ElementsAre(1.25, 7.5));
    EXPECT_THAT([=] { latencies(separator, {"75", "1,250"}); }, rejects("thousands separator"));
    EXPECT_THAT([=] { latencies(separator, {"1,2,5"}); }, rejects("is not a number"));
  }
  EXPECT_THAT(latencies(';', {"1,250", "7,500"}), ElementsAre(1.25, 7.5));
  EXPECT_THAT(latencies(',', {"75", "1.250"}), ElementsAre(75, 1.25));
  EXPECT_THAT([] { latencies(';', {"75", "1.250"}); }, rejects("thousands separator"));
  EXPECT_THAT([] { latencies('\t', {"1,250", "7,500"}); }, rejects("thousands separator"));
}

struct Row {
  int index, m, tile, unroll;
  [[nodiscard]] double us() const { return 2 + m * 0.25 / tile + unroll; }
};

/// 40 shapes, each with 3 tiles and 4 values of a parameter that only the data can vouch for.
std::string with_columns(const std::string& names, const std::function<std::string(Row)>& cells,
                         int repeats = 1) {
  std::string text = "m,n,k,block_m,block_n,block_k,unroll" + names + '\n';
  for (int i = 0; i < 480 * repeats; ++i) {
    const Row row{i, 1 + i / 12 % 40 * 37, 16 << i % 3, i / 3 % 4};
    text += fmt::format("{},64,64,{},32,64,{}{}\n", row.m, row.tile, row.unroll, cells(row));
  }
  return text;
}

std::string read_with(const std::string& name, const std::function<std::string(Row)>& cell,
                      int repeats = 1) {
  const auto cells = [&](Row row) { return fmt::format(",{},{}", cell(row), row.us()); };
  return to_csv(parse(with_columns(',' + name + ",latency_us", cells, repeats)));
}

TEST(Recording, AColumnOfResultsIsLeftOutAndNamed) {
  const std::string clean = to_csv(
      parse(with_columns(",latency_us", [](Row row) { return fmt::format(",{}", row.us()); })));
  const auto rate = [](Row row) { return fmt::format("{:.3f}", row.m / row.us()); };
  const auto index = [](Row row) { return std::to_string(row.index); };
  testing::internal::CaptureStderr();
  for (const int repeats : {1, 3}) {
    EXPECT_EQ(read_with("rate", rate, repeats), clean);
    EXPECT_EQ(read_with("row", index, repeats), clean);
    EXPECT_EQ(
        read_with("a,b", [&](Row row) { return rate(row) + ',' + index(row); }, repeats), clean);
    EXPECT_EQ(
        read_with("layer", [](Row row) { return row.m > 700 ? "up" : "down"; }, repeats), clean);
  }
  EXPECT_EQ(read_with("hot", [](Row row) { return row.index % 7 < 3 ? "1" : "0"; }), clean);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("test.csv: left out \"a\", \"b\""));
}

TEST(Recording, AParameterIsKeptEvenIfItFollowsFromTheOthers) {
  EXPECT_THAT(read_with("threads", [](Row row) { return std::to_string(row.tile * 4); }),
              HasSubstr("unroll,threads,"));
  EXPECT_THAT(read_with(
                  "algorithm", [](Row row) { return std::to_string(row.index / 480); }, 50),
              HasSubstr("unroll,algorithm,"));
  // In a random search, rows of one shape seldom differ in just one parameter.
  std::string text = "m,n,k,block_m,block_n,block_k,unroll,latency_us\n";
  for (int i = 0; i < 200; ++i)
    text += fmt::format("{},8,8,{},8,8,{},5\n", i / 2, 1 + i % 23, i % 5);
  EXPECT_NE(parse(text).configs[0].find("unroll"), nullptr);
}

TEST(Recording, ReadsKernelTunersFile) {
  const auto cells = [](Row row) {
    const std::string ms =
        row.index == 5 ? "RuntimeFailedConfig" : fmt::format("{}", row.us() / 1000);
    return fmt::format(",{},\"[1.0, 2.0]\",{},0,7.5,0,1.5,2025-03-01,{}", ms, row.index,
                       row.m / row.us());
  };
  const Recording recording =
      parse(with_columns(",time,times,compile_time,verification_time,benchmark_time,strategy_time,"
                         "framework_time,timestamp,GFLOP/s",
                         cells));
  EXPECT_EQ(to_string(recording.configs.at(11)), "block_m=64 block_n=32 block_k=64 unroll=3");
  EXPECT_EQ(recording.configs.size(), 12);
  EXPECT_FLOAT_EQ(recording.trials[0].timings[0].latency_us, (Row{0, 1, 16, 0}.us()));
  EXPECT_TRUE(recording.trials[0].timings[5].failed());
}

TEST(Recording, KnownConfigsKeepTheirSpellingAndTheirText) {
  const Family family = Family::custom({{"rows", 1, 99}}, "rows", "1");
  RecordingBuilder builder(family);
  builder.add_config({{"BLOCK_K", 32}, {"version", "2"}}, {});
  parse_recording("rows,BLOCK_K,version,latency_us\n5,32,2,1.5\n", "journal", builder);
  EXPECT_EQ(builder.configs().size(), 1);
  EXPECT_EQ(builder.build().rows(), 1);
}

TEST(Recording, EveryTileParameterMayBeInCapitals) {
  const Recording recording = parse(
      "batch,heads,kv_heads,q_len,kv_len,head_dim,causal,BLOCK_M,BLOCK_N,PACK_HEADS,latency_us\n"
      "1,8,2,5,5,64,1,64,64,4,3\n",
      Family::attention());
  EXPECT_EQ(recording.configs.at(0).at("pack_heads"), 4);
}

TEST(Recording, AnErrorNeverPrintsBinary) {
  EXPECT_THAT([] { parse(std::string("PK\3\4\0\0\xe9", 7)); }, rejects("is binary"));
  EXPECT_THAT([] { parse("\xff\x1b[2J caf\xc3\xa9\xc3"); },
              rejects("\"\\xff\\x1b[2J caf\xc3\xa9\\xc3\""));
  EXPECT_THAT([] { parse(kHeader + std::string(kMostLines, '\r')); }, rejects("5000000 lines"));
}

TEST(Recording, NamesWhatTheHeaderLacks) {
  EXPECT_THAT([] { parse(""); }, rejects("is empty"));
  EXPECT_THAT([] { parse("m,n,block_m\n"); }, rejects("no header with the columns m, n, k"));
  EXPECT_THAT([] { parse("m,n,k,block_m\n"); }, rejects("no column latency_us"));
  EXPECT_THAT([] { parse("m,n,k,M,latency_us\n"); }, rejects("appears twice"));
  EXPECT_THAT([] { parse("m,n,k,block_m,BLOCK_SIZE_M,latency_us\n"); },
              rejects("both mean block_m"));
}

TEST(Recording, SurvivesWritingAndGzip) {
  Recording recording = toy_custom_recording();
  recording.configs[0].set("order", "=cmd|\"x\",y");
  const std::filesystem::path path = "r.csv.gz";
  write_file(path, to_csv(recording));
  EXPECT_EQ(shell("gzip -t r.csv.gz").status, 0);
  EXPECT_THAT(read_file(path), HasSubstr("\"'=cmd|\"\"x\"\",y\""));
  const Recording back = read_recordings({&path, 1}, recording.family);
  EXPECT_EQ(back.configs, recording.configs);
  EXPECT_EQ(to_csv(back), to_csv(recording));
}

TEST(Recording, Format1StillReadsAsItDid) {
  const std::filesystem::path path = source_file("tests/fixtures/format1.recording.csv");
  const Recording recording = read_recordings({&path, 1}, Family::grouped_gemm());
  EXPECT_THAT(recording.shapes(),
              testing::ElementsAre(Shape{3, 0, 9, 512, 256}, Shape{700, 64, 128}));
  EXPECT_EQ(recording.configs.at(1),
            (Config{{"block_m", 64}, {"block_n", 128}, {"block_k", 64}, {"order", "-rows"}}));
  EXPECT_EQ(recording.resources.at(1), (Resources{168, 98304, 264}));
  EXPECT_EQ(recording.trials[0].best()->latency_us, 6.25);
  EXPECT_TRUE(recording.trials[1].find(0)->failed());
}

TEST(Files, RefuseWhatIsMissingCutShortOrTooLarge) {
  write_file("whole.gz", to_csv(toy_recording()));
  shell("head -c 300 whole.gz > cut.gz");
  EXPECT_THAT([] { read_file("cut.gz"); }, rejects("cut-short"));
  EXPECT_THAT([] { read_file("whole.gz", 1000); }, rejects("more than the limit"));
  EXPECT_THAT([] { read_file("absent"); }, rejects("No such file"));
  EXPECT_THAT([] { read_file("."); }, rejects("is a folder"));
}

TEST(Files, WriteThroughALink) {
  write_file("real", "old");
  std::filesystem::create_symlink("real", "link");
  write_file("link", "new");
  EXPECT_EQ(read_file("real"), "new");
}

TEST(ShapeFile, KeepsOrderRepeatsAndWeights) {
  write_file("s.csv",
             "layer,group_rows,n,k,weight\nup,3 0  9,8,16,2.5\nup,3 0  9,8,16,\ndown,1,16,8,0\n");
  const Workload workload = read_shape_file("s.csv", Family::grouped_gemm());
  ASSERT_EQ(workload.size(), 3);
  EXPECT_EQ(workload[1].shape, (Shape{3, 0, 9, 8, 16}));
  EXPECT_EQ(workload[0].weight, 2.5);
  EXPECT_EQ(workload[1].weight, 1);
  EXPECT_EQ(workload[2].shape, (Shape{1, 16, 8}));
}

}  // namespace
}  // namespace wavetune::test
