#include "cli/options.hpp"
#include "family/shapes.hpp"
#include "select/prepared_table.hpp"
#include "store/shape_file.hpp"

namespace wavetune::cli {
namespace {

struct Options {
  std::string table;
  std::string shapes;
};

void run(const CLI::App& /*command*/, Options& options) {
  const Selector selector = Selector::load(options.table);
  const Config& any_config = selector.configs().front();
  const std::vector<std::string> given = given_columns(detail::table_of(selector));
  std::vector<Config> values;
  const Workload rows = detail::read_shape_file(options.shapes, selector.family(), given, &values);
  std::vector<std::string> cells = detail::shape_columns(selector.family());
  cells.insert(cells.end(), given.begin(), given.end());
  detail::append_names(cells, any_config);
  cells.insert(cells.end(), {"predicted_us", "in_range"});

  // Nothing is printed until every row has an answer.
  std::string csv = detail::csv_row(cells);
  std::size_t outside = 0;
  std::map<std::vector<Config::Entry>, Selector> selectors{{{}, selector}};
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const Config& own = values[row];
    if (!selectors.contains(own.entries())) selectors.emplace(own.entries(), selector.given(own));
    const Pick pick = selectors.at(own.entries()).select(rows[row].shape);
    cells = detail::shape_cells(selector.family(), rows[row].shape);
    detail::append_values(cells, own, own);
    detail::append_values(cells, selector.configs()[pick.config], any_config);
    cells.insert(cells.end(),
                 {fmt::format("{:.3f}", pick.predicted_us), pick.in_range ? "1" : "0"});
    csv += detail::csv_row(cells);
    outside += pick.in_range ? 0 : 1;
  }
  fmt::print("{}", csv);
  if (outside > 0)
    warn(fmt::format("shapes outside the profiled range: {} (in_range is 0)", outside));
}

}  // namespace

void add_select(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "select", "Pick a config for each shape in a CSV file", run,
                  {"select gemm.json --shapes shapes.csv",
                   "select gemm.json --shapes /dev/stdin < shapes.csv"});
  add_table(command, options.table);
  add_file(command, "--shapes", options.shapes, "CSV with the family's shape columns")->required();
}

}  // namespace wavetune::cli
