#include <fmt/ranges.h>

#include "base/text.hpp"
#include "export/cpp_header.hpp"
#include "family/sampler.hpp"
#include "report/report.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using Kind = Family::Kind;

constexpr const char* kHostile = "</title><script>\"*/ \\ ?\?/\n#error";

/// The custom table, with markup and code where a user can put text.
Table hostile_table() {
  Table table = small_table(Kind::custom);
  table.device.name = kHostile;
  for (std::size_t i = 0; i < table.configs.size(); ++i) {
    table.configs[i].set(kHostile, kHostile + std::to_string(i));
    table.configs[i].set("class", static_cast<std::int64_t>(i));
  }
  return table;
}

std::string call_for(const std::string& space, Kind kind, const Shape& shape) {
  const std::vector<std::string> cells =
      shape_cells(kind == Kind::grouped_gemm ? Family::grouped_gemm() : Family::gemm(), shape);
  if (kind != Kind::grouped_gemm)
    return fmt::format("show({}::select({}));\n", space, fmt::join(cells, ", "));
  return fmt::format(
      "{{ static const int rows[] = {{{}}}; show({}::select(rows, {}, {}, {})); }}\n",
      replace_all(cells[0], " ", ","), space, shape.size() - 2, cells[1], cells[2]);
}

TEST(Export, HeadersNeedNothingAndPickAsTheLibraryDoes) {
  std::string includes = "#include <cstdio>\n";
  std::string calls;
  std::string expected;
  int count = 0;
  for (const Kind kind : kAllFamilies) {
    for (const Model model : {Model::wave, Model::bilinear}) {
      const PreparedTable prepared(kind == Kind::custom && model == Model::wave
                                       ? hostile_table()
                                       : small_table(kind, model));
      const std::string space = fmt::format("my::table{}", count);
      write_file(fmt::format("{}.hpp", count), to_cpp_header(prepared.table(), space));
      includes += fmt::format("#include \"{}.hpp\"\n", count++);
      ShapeSampler sampler(prepared.table().family, 5);
      for (int i = 0; i < 100; ++i) {
        const Shape shape = sampler.anywhere();
        const Pick pick = prepared.pick(shape);
        calls += call_for(space, kind, shape);
        expected += fmt::format("{} {:.9g} {:d}\n", pick.config, pick.predicted_us, pick.in_range);
      }
    }
  }
  write_file("main.cpp", includes + R"(
template <typename P> [[gnu::noinline]] void show(P p) { std::printf("%d %.9g %d\n", p.config, p.predicted_us, p.in_range); }
int main() {
)" + calls + R"(show(my::table0::select(-1, 8, 8));
std::printf("%s", my::table6::kConfigs[0].parameter_3);
})");
  expected += fmt::format("-1 0 0\n{}0", kHostile);

  std::vector<std::string> compilers{WAVETUNE_CXX " -O0", WAVETUNE_CXX " -O2 -march=native"};
  if (shell("clang++ --version").status == 0) compilers.emplace_back("clang++ -O2 -march=native");
  for (const std::string& compiler : compilers) {
    const Finished run =
        shell(compiler + " -std=gnu++17 -Wall -Wextra -Werror main.cpp -o main && ./main");
    ASSERT_EQ(run.status, 0) << compiler << run.err.substr(0, 3000);
    EXPECT_EQ(run.out, expected) << compiler;
  }
}

TEST(Export, RefusesANamespaceThatIsNotOne) {
  const Table table = small_table(Kind::custom);
  for (const char* name : {"", "a b", "a::", "class", "x{}"}) {
    EXPECT_THAT([&] { to_cpp_header(table, name); }, rejects("cannot be a C++ namespace")) << name;
  }
}

TEST(Report, KeepsUsersTextAsText) {
  const std::string html = to_html_report(make_selector(hostile_table()), nullptr, {});
  EXPECT_THAT(html,
              AllOf(HasSubstr("&#60;/title&#62;&#60;script&#62;"), Not(HasSubstr("<script"))));
}

TEST(Report, DrawsEveryFigureForEveryFamilyAndLoadsNothing) {
  for (const Kind kind : kAllFamilies) {
    for (const Model model : {Model::wave, Model::bilinear}) {
      const Selector selector = make_selector(small_table(kind, model));
      const Recording recording =
          kind == Kind::custom ? toy_custom_recording() : read_shipped(kind, "llm");
      const std::vector<Baseline> pickers{
          {"table", "", score_picks(selector_picker(selector, recording), recording)}};
      const std::string html = to_html_report(selector, &recording, pickers);
      for (const char* part :
           {"Latency per loop iteration", "median error", "configs are picked here",
            "Higher and further left", "Worst shapes"}) {
        EXPECT_THAT(html, HasSubstr(part)) << family_name(kind);
      }
      for (const char* part : {"http:", "https:", "src=", "nan", "inf"})
        EXPECT_EQ(html.find(part), std::string::npos) << part;
    }
  }
}

}  // namespace
}  // namespace wavetune::test
