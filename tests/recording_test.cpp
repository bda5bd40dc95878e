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
  EXPECT_THAT(with_row("4,8,64,16,32,64,\"1,234\""), rejects("thousands separator"));
  EXPECT_THAT(with_row("4,8,64,16,32,64,1,5"), rejects("has no column in the header"));
  EXPECT_THAT(with_row("4,8,64,16"), rejects("ends before the column \"block_n\""));
  EXPECT_THAT(with_row("4,8,\"64,16"), rejects("never closed"));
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
