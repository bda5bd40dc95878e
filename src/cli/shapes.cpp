#include "family/shapes.hpp"

#include "cli/model_options.hpp"
#include "store/csv.hpp"

namespace wavetune::cli {
namespace {

void run(const CLI::App& /*command*/, ModelOptions& options) {
  const detail::ModelShapes model = options.read().shapes;
  fmt::print(
      "family,layer,count,n,k,experts,all_experts,top_k,heads,kv_heads,head_dim,v_head_dim,"
      "window,quantization\n");
  for (const detail::Operation& call : model.operations) {
    std::vector<std::string> cells{std::string(detail::family_name(call.family)), call.name};
    for (const std::int64_t value :
         {call.count, call.n, call.k, call.experts, call.all_experts, call.top_k, call.heads,
          call.kv_heads, call.head_dim, call.v_head_dim, call.window}) {
      cells.push_back(value == 0 ? "" : std::to_string(value));
    }
    cells.push_back(call.quantization);
    fmt::print("{}", detail::csv_row(cells));
  }
}

}  // namespace

void add_shapes(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "shapes", "List the products and the attention that each GPU runs for a model, as CSV",
      run, {"shapes config.json --tp 4", "shapes config.json --tp 8 --ep 8 --set head_dim=128"});
  add_file(command, "config", options.config, "A Hugging Face config.json, or its folder")
      ->required();
  options.add_to(command);
}

}  // namespace wavetune::cli
