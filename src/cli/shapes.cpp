#include "family/shapes.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/model_options.hpp"
#include "store/csv.hpp"

namespace wavetune::cli {
namespace {

constexpr std::int64_t kMostGpus = 4096;

void run(const Arguments& arguments) {
  const detail::ModelShapes model = read_model(arguments, "config");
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

std::vector<Option> with_model_options(std::vector<Option> options) {
  options.insert(options.end(),
                 {{"--tp", "N", "The GPUs that share each layer (default 1)"},
                  {"--ep", "N", "The GPUs that the experts are dealt to (default 1)"},
                  {"--set", "FIELD=VALUE", "Supply or replace a field of the model's config",
                   Option::Count::many}});
  return options;
}

detail::ModelShapes read_model(const Arguments& arguments, const std::string& name) {
  detail::Fields::Settings settings;
  for (const std::string& text : arguments.all("--set")) {
    const auto [field, value] = split_assignment(text, "--set");
    settings[field] = value;
  }
  detail::ModelShapes model = detail::read_model_shapes(
      arguments.text(name), settings,
      {arguments.integer("--tp", 1, 1, kMostGpus), arguments.integer("--ep", 1, 1, kMostGpus)});
  for (const std::string& assumption : model.assumptions) {
    note(fmt::format("assumed {}; --set changes it", assumption));
  }
  if (!model.ignored.empty()) {
    std::vector<std::string> fields;
    for (const std::string& field : model.ignored) fields.push_back(detail::quote(field));
    warn(fmt::format("these fields are not understood, so shapes may be missing or wrong: {}",
                     detail::join(fields, ", ")));
  }
  return model;
}

Command shapes_command() {
  return {"shapes",
          "List the products and the attention that each GPU runs for a model, as CSV",
          with_model_options({{"config", "FILE", "A Hugging Face config.json, or its folder",
                               Option::Count::one, true}}),
          {"shapes config.json --tp 4", "shapes config.json --tp 8 --ep 8 --set head_dim=128"},
          run};
}

}  // namespace wavetune::cli
