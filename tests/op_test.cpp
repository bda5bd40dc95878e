// The registered ops, and how each finds its table.
#include "ops/op.hpp"

#include "cuda/compiler.hpp"
#include "cuda/cuda_measurer.hpp"
#include "ops/tables.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/table_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

class OpTables : public testing::Test {
 protected:
  void install(const std::string& name, const std::string& text) {
    create_directories(installed_table(name, h100_).parent_path());
    write_file(installed_table(name, h100_), text);
  }

  /// What a GEMM finds with this table in the cache, and what it says.
  std::pair<OpTable, std::string> found_with(const std::string& text) {
    install("gemm", text);
    testing::internal::CaptureStderr();
    const OpTable table = find_table(gemm_, gemm_.target(h100_)).value();
    table.warn();
    return {table, testing::internal::GetCapturedStderr()};
  }

  /// The shipped one, as if it were made with the compiler that is here.
  Table gemm_table() {
    Table table = table_of(shipped_table(gemm_, gemm_.target(h100_))->selector);
    table.provenance.compiler.clear();
    return table;
  }

  Device h100_ = named_device("h100");
  const Op& gemm_ = *find_op("gemm");
};

TEST_F(OpTables, EveryShippedTableIsOfTodaysKernel) {
  for (const auto& file : std::filesystem::directory_iterator(source_file("tables"))) {
    const Selector selector = Selector::load(file);
    const Table& data = table_of(selector);
    const OpTable table = read_op_table(selector, data.device);
    EXPECT_EQ(data.provenance.kernel_fingerprint,
              kernel_fingerprint(table.op->tunable(table.target)))
        << "retune " << file;
    const std::string name =
        fmt::format("{}-{}.json", table_name(*table.op, table.target), short_name(data.device));
    EXPECT_EQ(file.path().filename(), name);
    EXPECT_THAT(find_table(*table.op, table.target)->origin, testing::EndsWith(name));
  }
}

TEST_F(OpTables, AnotherHopperGetsTheH100sTableScaledToItsSms) {
  const OpTable h20 = find_table(gemm_, gemm_.target(named_device("h20"))).value();
  EXPECT_EQ(h20.match(), Match::other_gpu);
  const std::vector<core::Curve>& curves = std::get<WaveModel>(table_of(h20.selector).model).curves;
  EXPECT_EQ(std::ranges::max(curves, {}, &core::Curve::sms).sms, 78);
  EXPECT_FALSE(find_table(gemm_, gemm_.target(named_device("a100"))).has_value());
  Device other = h100_;
  other.name = "Another Hopper";
  other.l2_bytes /= 2;
  EXPECT_EQ(find_table(gemm_, gemm_.target(other))->match(), Match::other_gpu);
}

TEST_F(OpTables, ATunedTableComesFirstAndSaysHowWellItMatches) {
  Table table = gemm_table();
  table.op = {};  // Only its fingerprint then tells its type.
  table.provenance.kernel_fingerprint =
      kernel_fingerprint(gemm_.tunable({h100_, DataType::fp16, {}}));
  auto [found, warning] = found_with(to_json(table));
  EXPECT_EQ(std::tuple(found.match(), found.target.type, warning),
            std::tuple(Match::exact, DataType::fp16, ""));
  EXPECT_EQ(found.origin, installed_table("gemm", h100_));

  table.provenance.kernel_fingerprint = "old";
  std::tie(found, warning) = found_with(to_json(table));
  EXPECT_EQ(found.match(), Match::other_kernel);
  EXPECT_THAT(warning, HasSubstr("another version of the kernel"));

  table.device = named_device("h200");
  EXPECT_THAT(found_with(to_json(table)).second, HasSubstr("another GPU"));
}

TEST_F(OpTables, AChangedCompilerIsWarnedOfOnce) {
  try {
    compiler_version();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Table table = gemm_table();
  table.provenance.compiler = "nvrtc 1.0";
  EXPECT_THAT(found_with(to_json(table)).second,
              HasSubstr("another compiler (the compiler was \"nvrtc 1.0\", and is \"" +
                        compiler_version()));
  EXPECT_EQ(found_with(to_json(table)).second, "");
}

TEST_F(OpTables, ACachedTableThatCannotBeUsedIsPassedOver) {
  const std::string whole = to_json(gemm_table());
  for (const auto& [text, reason] : std::vector<std::pair<std::string, std::string>>{
           {"", "at byte 1"},
           {whole.substr(0, whole.size() / 2), "cut short"},
           {to_json(small_table(Family::Kind::gemm)), "not for the built-in GEMM"},
           {read_file(source_file("tables/attention-h100.json")), "the op was \"attention\""}}) {
    const auto [found, warning] = found_with(text);
    EXPECT_EQ(found.origin, "the shipped table gemm-h100.json");
    EXPECT_THAT(warning, AllOf(HasSubstr(reason), HasSubstr("going on without it")));
  }
}

TEST_F(OpTables, AReleasedTableThatNamesNoOpStillServesItsKernel) {
  for (const std::string name : {"grouped_gemm", "attention64"}) {
    const Selector released =
        Selector::load(source_file("tests/fixtures/format1." + name + ".json"));
    const OpTable read = read_op_table(released, h100_);
    EXPECT_EQ(table_name(*read.op, read.target), name);
    EXPECT_EQ(read.selector.configs().size(), released.configs().size());
  }
}

TEST_F(OpTables, AMissingParameterTakesItsDefault) {
  Table table = gemm_table();
  for (Config& config : table.configs) {
    const Config whole = std::exchange(config, {});
    for (const auto& [name, value] : whole.entries()) {
      if (name != "group_m") config.set(name, value);
    }
  }
  const OpTable read = read_op_table(make_selector(table), h100_);
  for (const Config& config : read.selector.configs()) EXPECT_EQ(config.at("group_m"), 16);
}

TEST_F(OpTables, TheKeyIsKeptAndTellsTraitsAndWidthsApart) {
  const Op& attention = *find_op("attention");
  Target narrow = attention.target(h100_, {{"head_dim", 64}});
  narrow.type = DataType::fp16;
  Table table = table_of(shipped_table(attention, narrow)->selector);
  table.op = op_key(attention, narrow);
  const TableKey key = key_of(parse_table(to_json(table)));
  const auto against = [&](const Target& target) {
    const std::vector<Difference> found = differences(key, {op_key(attention, target), h100_});
    return found.empty() ? "" : found[0].text;
  };
  EXPECT_EQ(against({h100_, DataType::bf16, narrow.traits}), "");
  EXPECT_EQ(against({h100_, DataType::fp32, narrow.traits}),
            "the dtype was \"fp16\", and is \"fp32\"");
  EXPECT_EQ(against(attention.target(h100_)), "head_dim was \"64\", and is \"128\"");
  EXPECT_EQ(table_name(attention, {h100_, DataType::fp32, narrow.traits}), "attention64_fp32");
}

TEST(Ops, EveryDefaultRulePicksAConfigThatCanRun) {
  for (const Op* op : all_ops(true)) {
    for (const Config& traits : op->trait_values()) {
      for (const DataType type : op->types) {
        const Target target{named_device("h100"), type, traits};
        const DefaultRule rule = op->default_rule(target);
        for (const Config& config : rule.configs)
          EXPECT_GT(op->variant(config, traits).program(target).threads, 0);
        for (const Shape& shape : op->harness(target).check_shapes)
          EXPECT_THAT(rule.configs, testing::Contains(op->default_config(target, shape)));
      }
    }
  }
}

}  // namespace
}  // namespace wavetune::test
