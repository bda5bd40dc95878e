#include "family/shapes.hpp"

#include <fmt/ranges.h>

#include "cli/model_options.hpp"
#include "store/csv.hpp"

namespace wavetune::cli {
namespace {

constexpr std::int64_t kMostGpus = 4096;

void run(const CLI::App& /*command*/, ModelOptions& options) {
  const detail::ModelShapes model = options.read();
  fmt::print(
      "family,layer,count,n,k,experts,all_experts,top_k,heads,kv_heads,head_dim,v_head_dim,"
      "window\n");
  for (const detail::Operation& call : model.operations) {
    std::vector<std::string> cells{std::string(detail::family_name(call.family)), call.name};
    for (const std::int64_t value :
         {call.count, call.n, call.k, call.experts, call.all_experts, call.top_k, call.heads,
          call.kv_heads, call.head_dim, call.v_head_dim, call.window}) {
      cells.push_back(value == 0 ? "" : std::to_string(value));
    }
    fmt::print("{}", detail::csv_row(cells));
  }
}

}  // namespace

void ModelOptions::add_to(CLI::App& command) {
  add_integer(command, "--tp", parallelism.tensor, 1, kMostGpus,
              "The GPUs that share each layer (default 1)");
  add_integer(command, "--ep", parallelism.expert, 1, kMostGpus,
              "The GPUs that the experts are dealt to (default 1)");
  command.add_option("--set", settings, "Supply or replace a field of the model's config")
      ->type_name("FIELD=VALUE")
      ->allow_extra_args(false);
}

detail::ModelShapes ModelOptions::read() const {
  detail::Fields::Settings values;
  for (const std::string& text : settings) {
    const auto [field, value] = split_assignment(text, "--set");
    values[field] = value;
  }
  detail::ModelShapes model = detail::read_model_shapes(config, values, parallelism);
  for (const std::string& assumption : model.assumptions) {
    note(fmt::format("assumed {}; --set changes it", assumption));
  }
  if (!model.ignored.empty()) {
    std::vector<std::string> fields;
    for (const std::string& field : model.ignored) fields.push_back(quote(field));
    warn(fmt::format("these fields are not understood, so shapes may be missing or wrong: {}",
                     fmt::join(fields, ", ")));
  }
  return model;
}

void add_shapes(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "shapes", "List the products and the attention that each GPU runs for a model, as CSV",
      run, {"shapes config.json --tp 4", "shapes config.json --tp 8 --ep 8 --set head_dim=128"});
  command.add_option("config", options.config, "A Hugging Face config.json, or its folder")
      ->type_name("FILE")
      ->required();
  options.add_to(command);
}

}  // namespace wavetune::cli
