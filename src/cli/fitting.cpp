#include "cli/fitting.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "report/report.hpp"
#include "select/prepared_table.hpp"
#include "store/shape_file.hpp"

namespace wavetune::cli {

std::vector<Option> with_fit_options(std::vector<Option> options) {
  options.insert(
      options.end(),
      {{"--model", "NAME", "wave (the default), or bilinear for the paper's method"},
       {"--shapes", "FILE", "CSV of the shapes that matter most, with an optional column `weight`"},
       {"--max-configs", "N",
        fmt::format("Keep at most N configs (default {})", FitOptions().max_configs)},
       {"--pin", "NAME=VALUE", "Use only configs with this value; may be repeated",
        Option::Count::many},
       {"--waves", "W",
        fmt::format("bilinear: the waves that get a fit each (default {})", FitOptions().waves)},
       {"--loop-anchors", "L,L,...", "bilinear: default 8,32,64,128; for attention 2,8,32,96"}});
  return options;
}

void refuse_options(const Arguments& arguments, std::initializer_list<const char*> names,
                    const std::string& where) {
  for (const char* name : names) {
    if (arguments.has(name)) detail::reject("{} has no meaning {}", name, where);
  }
}

double read_budget_s(const Arguments& arguments, double fallback_s) {
  return read_seconds(arguments, "--budget", fallback_s);
}

double read_seconds(const Arguments& arguments, const std::string& name, double fallback_s) {
  return arguments.quantity(name, fallback_s,
                            {{"s", 1}, {"ms", 1e-3}, {"m", 60}, {"min", 60}, {"h", 3600}});
}

Config read_pins(const Arguments& arguments) {
  Config pins;
  for (const std::string& pin : arguments.all("--pin")) {
    const auto [name, value] = split_assignment(pin, "--pin");
    if (pins.find(name) != nullptr) detail::reject("{} is pinned twice", detail::quote(name));
    const auto number = detail::parse_integer(value);
    pins.set(name, number ? Config::Value(*number) : Config::Value(value));
  }
  return pins;
}

void read_fit_options(const Arguments& arguments, const Family& family, FitOptions& options) {
  const std::string model = arguments.text("--model", "wave");
  if (model == "bilinear") {
    options.model = Model::bilinear;
    refuse_options(arguments, {"--shapes", "--max-configs"}, "with --model bilinear");
  } else if (model == "wave") {
    refuse_options(arguments, {"--waves", "--loop-anchors"}, "without --model bilinear");
  } else {
    detail::reject("unknown model {}; choose wave or bilinear", detail::quote(model));
  }
  options.max_configs =
      arguments.integer("--max-configs", static_cast<std::int64_t>(options.max_configs), 1, 1024);
  options.waves = static_cast<int>(arguments.integer("--waves", options.waves, 1, 1024));
  options.loop_anchors = arguments.numbers("--loop-anchors");
  options.pins = read_pins(arguments);
  if (arguments.has("--shapes")) {
    options.workload = detail::read_shape_file(arguments.text("--shapes"), family);
    if (options.workload.empty()) detail::reject("{} has no rows", arguments.text("--shapes"));
  }
}

void save_and_describe(const Selector& selector, const std::filesystem::path& path) {
  selector.save(path);
  const detail::Table& table = detail::table_of(selector);
  fmt::print("wrote {}: {} on {}, {} model, {} configs\n", path.string(),
             detail::family_name(table.family.kind), table.device.name, detail::model_name(table),
             table.configs.size());
  if (table.held_out) {
    fmt::print("held-out slowdown{}: {} ({})\n",
               table.provenance.timer == "simulated" ? ", simulated" : "",
               detail::describe_score(*table.held_out), table.held_out_method);
  } else {
    warn("there were too few shapes, or too little time, to score the table on shapes of its own");
  }
}

}  // namespace wavetune::cli
