#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <atomic>
#include <thread>

#include "base/text.hpp"
#include "family/sampler.hpp"
#include "fit/fit.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/table_file.hpp"
#include "support/support.hpp"
#include "wavetune/wavetune.h"

namespace {
thread_local std::size_t allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);  // NOLINT(cppcoreguidelines-no-malloc)
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { std::free(data); }

namespace wavetune::test {
namespace {

using namespace detail;
using Kind = Family::Kind;

/// Out to a hundred times the profiled range.
std::vector<Shape> wide_shapes(Family family, int count) {
  for (Dimension& range : family.dimensions) {
    if (range.name != "causal" && range.name != "experts")
      range = {range.name, 1, range.max * 100, 1};
  }
  ShapeSampler sampler(family, 3);
  std::vector<Shape> shapes;
  shapes.reserve(count);
  for (int i = 0; i < count; ++i) shapes.push_back(sampler.anywhere());
  return shapes;
}

auto fields(const Pick& pick) { return std::tuple(pick.config, pick.predicted_us, pick.in_range); }

TEST(Selector, EveryVectorWidthGivesTheSameBits) {
  for (const Kind kind : kAllFamilies) {
    const Table table = small_table(kind);
    const PreparedTable portable(table, usable_deciders().front());
    for (const Deciders& deciders : usable_deciders()) {
      const PreparedTable prepared(table, deciders);
      for (const Shape& shape : wide_shapes(table.family, 3000)) {
        const Pick pick = prepared.pick(shape);
        ASSERT_EQ(fields(pick), fields(portable.pick(shape))) << deciders.name;
        ASSERT_TRUE(pick.predicted_us > 0 && std::isfinite(pick.predicted_us));
      }
    }
  }
}

TEST(Selector, PicksTheLowestPrediction) {
  for (const Kind kind : kAllFamilies) {
    const PreparedTable prepared(small_table(kind));
    for (const Shape& shape : wide_shapes(prepared.table().family, 100)) {
      const Pick pick = prepared.pick(shape);
      ASSERT_NEAR(pick.predicted_us / prepared.predict_us(pick.config, shape), 1, 1e-5);
      for (const core::Choice& other : prepared.candidates(shape))
        ASSERT_GE(other.predicted_us, pick.predicted_us * 0.99999);
    }
  }
}

TEST(Selector, SavingAndLoadingKeepsEveryPick) {
  for (const Kind kind : kAllFamilies) {
    for (const Model model : {Model::wave, Model::bilinear}) {
      const Selector fitted = make_selector(small_table(kind, model));
      fitted.save("t.json");
      const Selector loaded = Selector::load("t.json");
      EXPECT_EQ(loaded.family(), fitted.family());
      EXPECT_TRUE(std::ranges::equal(loaded.configs(), fitted.configs()));
      for (const Shape& shape : wide_shapes(fitted.family(), 500))
        ASSERT_EQ(fields(loaded.select(shape)), fields(fitted.select(shape)));
    }
  }
}

TEST(Selector, TypedCallsAgreeWithTheFlatOneAndDoNotAllocate) {
  const Selector gemm = make_selector(small_table(Kind::gemm));
  const Selector grouped = make_selector(small_table(Kind::grouped_gemm));
  const Selector attention = make_selector(small_table(Kind::attention));
  const Selector custom = make_selector(small_table(Kind::custom));
  const Selector paper = make_selector(small_table(Kind::gemm, Model::bilinear));
  using Flat = std::initializer_list<std::int64_t>;
  const std::array<std::int32_t, 3> rows{70, 0, 300};

  const std::size_t before = allocations;
  const bool same =
      fields(gemm.select(GemmShape{77, 4096, 512})) == fields(gemm.select(Flat{77, 4096, 512})) &&
      fields(paper.select(GemmShape{77, 4096, 512})) == fields(paper.select(Flat{77, 4096, 512})) &&
      fields(grouped.select(GroupedGemmShape{rows, 768, 2048})) ==
          fields(grouped.select(Flat{70, 0, 300, 768, 2048})) &&
      fields(attention.select(AttentionShape{2, 8, 2, 100, 900, 128, true})) ==
          fields(attention.select(Flat{2, 8, 2, 100, 900, 128, 1})) &&
      grouped.select(GroupedGemmTotal{512, 64, 768, 2048}).predicted_us > 0 &&
      custom.select(Flat{5, 512}).predicted_us > 0;
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(same);
}

TEST(Selector, ThreadsSharingOneGetTheSamePicks) {
  const Selector selector = make_selector(small_table(Kind::grouped_gemm));
  const std::vector<Shape> shapes = wide_shapes(selector.family(), 2000);
  std::vector<std::vector<int>> picks(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(picks.size());
    for (std::vector<int>& own : picks) {
      threads.emplace_back([&] {
        for (const Shape& shape : shapes) own.push_back(selector.select(shape).config);
      });
    }
  }
  EXPECT_THAT(picks, testing::Each(picks.front()));
}

TEST(Selector, SaysWhenAShapeIsOutsideTheProfiledRange) {
  const Selector selector = make_selector(small_table(Kind::gemm));
  const std::int64_t most = selector.family().dimensions[0].max;
  EXPECT_TRUE(selector.select(GemmShape{most, 4096, 4096}).in_range);
  EXPECT_FALSE(selector.select(GemmShape{most + 1, 4096, 4096}).in_range);
  EXPECT_FALSE(selector.select(GemmShape{0, 4096, 4096}).in_range);
}

TEST(Selector, ExtremeShapesGetAnAnswerOrAnError) {
  for (const Kind kind : kAllFamilies) {
    for (const Model model : {Model::wave, Model::bilinear}) {
      const Selector selector = make_selector(small_table(kind, model));
      constexpr std::array<std::int64_t, 9> kValues{INT64_MIN, -1,        0,         1,        1,
                                                    1 << 30,   1LL << 40, 1LL << 62, INT64_MAX};
      Random random(1);
      int answers = 0;
      for (int i = 0; i < 20000; ++i) {
        Shape shape(selector.family().dimensions.size());
        for (std::int64_t& value : shape) value = kValues.at(random.below(kValues.size()));
        try {
          const Pick pick = selector.select(shape);
          ASSERT_LT(static_cast<std::size_t>(pick.config), selector.configs().size());
          ASSERT_TRUE(pick.predicted_us > 0 && std::isfinite(pick.predicted_us))
              << testing::PrintToString(shape);
          ++answers;
        } catch (const InputError&) {
          continue;
        }
      }
      EXPECT_GT(answers, 10);
    }
  }
}

TEST(Selector, SaysWhatIsWrongWithAShape) {
  const Selector gemm = make_selector(small_table(Kind::gemm));
  const Selector grouped = make_selector(small_table(Kind::grouped_gemm));
  const Selector attention = make_selector(small_table(Kind::attention));
  const std::array<std::int32_t, 2> rows{5, -1};
  EXPECT_THAT([&] { return gemm.select(GemmShape{1, 0, 8}); },
              rejects("n must be at least 1, not 0"));
  EXPECT_THAT([&] { return gemm.select(GemmShape{INT64_MAX, INT64_MAX, 8}); },
              rejects("too large"));
  EXPECT_THAT([&] { return gemm.select(Shape{1, 2}); }, rejects("has 3 numbers (m, n, k), not 2"));
  EXPECT_THAT([&] { return gemm.select(AttentionShape{}); },
              rejects("is for gemm shapes, not attention"));
  EXPECT_THAT([&] { return grouped.select(GroupedGemmShape{rows, 8, 8}); },
              rejects("rows must be at least 0, not -1"));
  EXPECT_THAT([&] { return grouped.select(GroupedGemmTotal{5, 0, 8, 8}); },
              rejects("1 to 4096 experts, not 0"));
  EXPECT_THAT([&] { return attention.select(AttentionShape{1, 8, 3, 1, 1, 128}); },
              rejects("multiple of kv_heads"));
  EXPECT_THAT([&] { return attention.select(AttentionShape{1, 8, 8, 9, 8, 128}); },
              rejects("cannot exceed kv_len"));
}

TEST(TableFile, RefusesEveryTruncation) {
  const std::string text = to_json(small_table(Kind::custom));
  for (std::size_t bytes = 0; bytes + 1 < text.size(); bytes += 7) {
    ASSERT_THAT([&] { Selector::from_json(text.substr(0, bytes)); }, rejects("cut short"));
  }
}

TEST(TableFile, RefusesEditsThatBreakIt) {
  const std::string text = to_json(small_table(Kind::gemm));
  const auto edited = [&](const char* from, const char* to) {
    return [=] { Selector::from_json(replace_all(text, from, to)); };
  };
  EXPECT_THAT(edited("\"version\": 1", "\"version\": 2"), rejects("format version 2"));
  EXPECT_THAT(edited("wavetune-table", "other"), rejects("not a WaveTune table"));
  EXPECT_THAT(edited("\"curves\"", "\"swerves\""), rejects("'curves' not found"));
  EXPECT_THAT(edited("\"block_k\":64", "\"block_k\":0"), rejects("block_k must be from 1"));
  EXPECT_THAT(edited("\"block_k\":64", "\"block_k\":6.4"), rejects("not a 64-bit integer"));
  EXPECT_THAT(edited("\"warp_threads\":32", "\"warp_threads\":1e108"), rejects("not a 64-bit"));
  EXPECT_THAT(edited("\"warp_threads\":32", "\"warp_threads\":4294967328"),
              rejects("must be from 0"));
  EXPECT_THAT(edited("\"coefficients\":[", "\"coefficients\":[1,"), rejects("a curve must have"));
  EXPECT_THAT([] { Selector::from_json(std::string(100000, '[')); }, rejects("nests deeper"));

  Table table = small_table(Kind::gemm);
  std::get<WaveModel>(table.model).bands[0][0] = 999;
  EXPECT_THAT([&] { Selector::from_json(to_json(table)); }, rejects("names config 999"));
}

TEST(TableFile, NamesTheKeyOfAWrongValue) {
  const auto table = nlohmann::json::parse(to_json(small_table(Kind::custom)));
  for (const auto& entry : table.items()) {
    if (entry.key() == "format") continue;
    auto edited = table;
    edited[entry.key()] = 2.5;
    EXPECT_THAT([&] { Selector::from_json(edited.dump()); }, rejects("at \"" + entry.key()));
    edited.erase(entry.key());
    EXPECT_THAT([&] { Selector::from_json(edited.dump()); }, rejects("at \"" + entry.key()));
  }
}

TEST(TableFile, Format1StillGivesItsPicks) {
  for (const char* name : {"wave", "bilinear", "custom", "grouped_gemm", "attention64"}) {
    const std::string stem = source_file(std::string("tests/fixtures/format1.") + name);
    EXPECT_EQ(cli(fmt::format("select {0}.json --shapes {0}.picks.csv", stem)).out,
              read_file(stem + ".picks.csv"));
  }
}

TEST(CApi, PicksAsTheSelectorDoes) {
  const std::array<std::int32_t, 3> rows{70, 0, 300};
  for (const Kind kind : kAllFamilies) {
    const Selector selector = make_selector(small_table(kind));
    selector.save("t.json");
    wavetune_selector* handle = nullptr;
    ASSERT_EQ(wavetune_load("t.json", &handle), WAVETUNE_OK);
    wavetune_pick pick{};
    const auto expect_same = [&](wavetune_status status, const Pick& expected) {
      EXPECT_EQ(status, WAVETUNE_OK) << wavetune_last_error();
      EXPECT_EQ(std::tuple(pick.config, pick.predicted_us, pick.in_range != 0), fields(expected));
    };
    for (const Shape& shape : wide_shapes(selector.family(), 50)) {
      expect_same(wavetune_select(handle, shape.data(), shape.size(), &pick),
                  selector.select(shape));
    }
    if (kind == Kind::gemm) {
      expect_same(wavetune_select_gemm(handle, 9, 512, 4096, &pick),
                  selector.select(GemmShape{9, 512, 4096}));
    } else if (kind == Kind::attention) {
      expect_same(wavetune_select_attention(handle, 2, 8, 4, 9, 99, 128, 1, &pick),
                  selector.select(AttentionShape{2, 8, 4, 9, 99, 128}));
    } else if (kind == Kind::grouped_gemm) {
      expect_same(wavetune_select_grouped_gemm(handle, rows.data(), 3, 768, 512, &pick),
                  selector.select(GroupedGemmShape{rows, 768, 512}));
      expect_same(wavetune_select_grouped_gemm_total(handle, 900, 8, 768, 512, &pick),
                  selector.select(GroupedGemmTotal{900, 8, 768, 512}));
    }
    wavetune_free(handle);
  }
}

TEST(CApi, ReadsConfigsAndReportsErrors) {
  const Table table = small_table(Kind::custom);
  const std::string json = to_json(table);
  wavetune_selector* handle = nullptr;
  ASSERT_EQ(wavetune_from_json(json.data(), json.size(), &handle), WAVETUNE_OK);
  EXPECT_EQ(wavetune_config_count(handle), table.configs.size());
  EXPECT_STREQ(wavetune_parameter_name(handle, 2), "order");
  EXPECT_EQ(wavetune_parameter_name(handle, wavetune_parameter_count(handle)), nullptr);

  std::int64_t number = 0;
  const char* text = nullptr;
  EXPECT_EQ(wavetune_config_integer(handle, 1, "rows", &number), WAVETUNE_OK);
  EXPECT_EQ(number, table.configs[1].at("rows"));
  ASSERT_EQ(wavetune_config_text(handle, 1, "order", &text), WAVETUNE_OK);
  EXPECT_EQ(text, to_string(*table.configs[1].find("order")));

  EXPECT_EQ(wavetune_config_integer(handle, 99, "rows", &number), WAVETUNE_BAD_INPUT);
  EXPECT_THAT(wavetune_last_error(), HasSubstr("no config 99"));
  EXPECT_EQ(wavetune_select_gemm(handle, 1, 8, 8, nullptr), WAVETUNE_BAD_INPUT);
  wavetune_free(handle);
  EXPECT_EQ(wavetune_load("absent.json", &handle), WAVETUNE_BAD_INPUT);
  EXPECT_EQ(handle, nullptr);
}

}  // namespace
}  // namespace wavetune::test
