#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/options.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::cli {
namespace {

struct Options {
  std::string table;
  std::vector<std::string> shape;
  std::size_t top = 5;
};

Shape read_shape(const std::vector<std::string>& assignments, const Family& family) {
  const std::vector<std::string> columns = detail::shape_columns(family);
  const std::string form = fmt::format("{}=N", fmt::join(columns, "=N "));
  std::map<std::string, std::string> given;
  for (const std::string& assignment : assignments) {
    if (assignment.find('=') == std::string::npos)
      reject("give the shape as {}, not {}", form, quote(assignment));
    const auto [name, value] = split_assignment(assignment, "the shape");
    if (std::ranges::count(columns, detail::lower_case(name), detail::lower_case) == 0) {
      reject("this table's shapes have no {}; give {}", quote(name), form);
    }
    if (!given.emplace(detail::lower_case(name), value).second) reject("{} is given twice", name);
  }
  Shape shape;
  for (const auto& [column, is_list, is_flag, fallback] : detail::columns_of(family)) {
    if (fallback) given.emplace(column, std::to_string(*fallback));
    const auto value = given.find(detail::lower_case(column));
    if (value == given.end()) reject("the shape lacks {}; give {}", column, form);
    const std::string text =
        is_list ? detail::replace_all(detail::replace_all(value->second, ", ", " "), ",", " ")
                : value->second;
    for (const std::string_view word :
         is_list ? detail::split(text, ' ') : std::vector<std::string_view>{text}) {
      const auto number = detail::parse_integer(word);
      if (!number) reject("{} must be an integer, not {}", column, quote(word));
      shape.push_back(*number);
    }
  }
  return shape;
}

/// Takes the values of the table's given columns out of the assignments.
Selector with_given(const Selector& selector, std::vector<std::string>& assignments) {
  Config values;
  for (const std::string& name : given_columns(detail::table_of(selector))) {
    const auto found = std::ranges::find_if(
        assignments, [&](const std::string& text) { return text.starts_with(name + '='); });
    if (found == assignments.end()) continue;
    values.set(name, config_value(found->substr(name.size() + 1)));
    assignments.erase(found);
  }
  return selector.given(values);
}

void run(const CLI::App& /*command*/, Options& options) {
  const Selector selector = with_given(Selector::load(options.table), options.shape);
  const detail::PreparedTable& prepared = detail::PreparedTable::of(selector);
  const detail::Table& table = prepared.table();
  const Shape shape = read_shape(options.shape, table.family);
  std::vector<detail::core::Choice> candidates = prepared.candidates(shape);
  candidates.resize(std::min(candidates.size(), options.top));

  std::vector<std::vector<std::string>> rows{{"rank", "predicted_us", "G", "L", "waves"}};
  for (const auto& entry : table.configs.front().entries()) rows.front().push_back(entry.first);
  for (const detail::core::Choice& candidate : candidates) {
    const auto extent = detail::extent_of(table.family, prepared.tiling(candidate.config), shape);
    std::vector<std::string> row{std::to_string(rows.size()),
                                 fmt::format("{:.2f}", candidate.predicted_us),
                                 fmt::format("{:.0f}", extent.blocks),
                                 fmt::format("{:g}", std::round(extent.loops * 10) / 10),
                                 fmt::format("{:.2f}", extent.blocks / table.device.sms)};
    for (const auto& entry : table.configs[candidate.config].entries())
      row.push_back(to_string(entry.second));
    rows.push_back(std::move(row));
  }
  fmt::print("{} on {} ({} SMs), {} model\n{}", detail::describe_shape(table.family, shape),
             table.device.name, table.device.sms, detail::model_name(table), aligned(rows));
  if (const auto* own = prepared.class_of(shape); own != nullptr && !own->conditions.empty()) {
    fmt::print("its class: {}\n", detail::describe_conditions(table.family, own->conditions));
  }

  const Shape point = detail::point_of(table.family, shape);
  for (std::size_t i = 0; i < point.size(); ++i) {
    const Dimension& range = table.family.dimensions[i];
    if (point[i] < range.min || point[i] > range.max) {
      warn(fmt::format("{}={} is outside the profiled range, {} to {}", range.name, point[i],
                       range.min, range.max));
    }
  }
}

}  // namespace

void add_explain(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "explain", "Show the top candidates for one shape", run,
                  {"explain gemm.json m=300 n=4096 k=4096",
                   "explain moe.json group_rows=90,0,17,240 n=1536 k=2048"});
  add_table(command, options.table);
  command.add_option("shape", options.shape, "Each of the family's shape columns")
      ->type_name("NAME=VALUE")
      ->required();
  add_integer(command, "--top", options.top, 1, 10'000, "How many candidates (default 5)");
}

}  // namespace wavetune::cli
