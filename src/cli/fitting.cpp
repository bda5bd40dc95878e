#include "cli/fitting.hpp"

#include "report/report.hpp"
#include "select/prepared_table.hpp"
#include "store/shape_file.hpp"

namespace wavetune::cli {

void add_fit_options(CLI::App& command, FitOptions& options, std::string& shapes) {
  const auto read_model = [&options](const std::string& name) {
    if (name != "wave" && name != "bilinear")
      reject("unknown model {}; choose wave or bilinear", quote(name));
    options.model = name == "wave" ? Model::wave : Model::bilinear;
  };
  command.add_option_function<std::string>(
      "--model", read_model, "wave (the default), or bilinear for the paper's method");
  add_file(command, "--shapes", shapes,
           "CSV of the shapes that matter most, with an optional column `weight`");
  add_integer(command, "--max-configs", options.max_configs, 1, 1024,
              fmt::format("Keep at most N configs (default {})", options.max_configs));
  add_values(command, "--pin", options.pins, "Use only configs with this value; may be repeated");
  const auto read_prior = [&options](const std::string& path) {
    options.prior = Selector::load(path);
  };
  command
      .add_option_function<std::string>(
          "--prior", read_prior, "Start from this kernel's table for another GPU or compiler")
      ->type_name("TABLE");
  add_integer(command, "--waves", options.waves, 1, 1024,
              fmt::format("bilinear: the waves that get a fit each (default {})", options.waves));
  add_numbers(command, "--loop-anchors", options.loop_anchors,
              "bilinear: default 8,32,64,128; for attention 2,8,32,96");
}

void finish_fit_options(const CLI::App& command, const Family& family, const std::string& shapes,
                        FitOptions& options) {
  if (options.model == Model::bilinear) {
    refuse_options(command, {"--shapes", "--max-configs", "--prior"}, "with --model bilinear");
  } else {
    refuse_options(command, {"--waves", "--loop-anchors"}, "without --model bilinear");
  }
  if (command.count("--shapes") == 0) return;
  options.workload = detail::read_shape_file(shapes, family);
  if (options.workload.empty()) reject("{} has no rows", shapes);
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
