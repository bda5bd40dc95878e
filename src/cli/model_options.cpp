#include "cli/model_options.hpp"

#include <fmt/ranges.h>

#include "hf_config/built_model.hpp"
#include "store/files.hpp"
#include "store/json.hpp"

namespace wavetune::cli {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t kMostGpus = 4096;

/// Runs its first argument. The current folder may be a model's, with files named like packages.
constexpr const char* kRunSafely =
    "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))";

/// As hf_config/built_model.hpp describes.
Json ask_transformers(const ModelOptions& options, const std::filesystem::path& path,
                      const detail::Fields& fields) {
  if (options.fields_only) return {{"unknown", "--fields-only was given"}};
  if (!fields.all().contains("model_type")) return {{"unknown", "it has no model_type"}};
  const std::string line = last_line_of(
      {options.python, "-c", kRunSafely, std::string(detail::meta_model_program()), path.string(),
       Json(fields.settings()).dump(-1, ' ', true, Json::error_handler_t::replace)});
  Json answer = Json::parse(line, nullptr, false);
  if (answer.contains("unknown") || answer.contains("calls")) return answer;
  return {{"unknown", fmt::format("{} gave no answer", options.python)}};
}

detail::ModelShapes shapes_of(const ModelOptions& options, const std::filesystem::path& path,
                              const detail::Fields& fields) {
  const Json built = ask_transformers(options, path, fields);
  if (built.contains("unknown")) {
    note(fmt::format("read the config's fields, as {}", built["unknown"].get<std::string>()));
    return detail::model_shapes(fields, options.parallelism);
  }
  note(fmt::format("took the layers from the model that transformers {} builds",
                   built.at("transformers").get<std::string>()));
  return detail::built_model_shapes(built, fields, options.parallelism);
}

void tell_doubts(HfModel& model) {
  for (const std::string& assumption : model.shapes.assumptions) {
    note(fmt::format("assumed {}; --set changes it", assumption));
  }
  std::set<std::string> lacking;
  for (const detail::Operation& call : model.shapes.operations) {
    if (!call.quantization.empty() && call.quantization != detail::kFp8)
      lacking.insert(quote(call.quantization));
  }
  if (!lacking.empty()) {
    note(fmt::format("some layers are quantised as {}, which WaveTune's own kernels do not take",
                     fmt::join(lacking, " and ")));
  }
  if (model.shapes.ignored.empty()) return;
  std::vector<std::string> parts;
  for (const std::string& part : model.shapes.ignored) parts.push_back(quote(part));
  const std::string type = model.fields.text({"model_type"});
  warn(fmt::format("these are not understood, so shapes{} may be missing or wrong: {}",
                   type.empty() ? "" : " of " + quote(type), fmt::join(parts, ", ")));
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
  command.add_option("--python", python, "Default: the one beside this program, else python3")
      ->type_name("PROGRAM");
  command.add_flag("--fields-only", fields_only,
                   "Read the config's fields, and do not build the model in transformers");
}

HfModel ModelOptions::read() const {
  detail::Fields::Settings values;
  for (const std::string& text : settings) {
    const auto [field, value] = split_assignment(text, "--set");
    values[field] = value;
  }
  std::filesystem::path path = config;
  if (std::error_code error; is_directory(path, error)) path /= "config.json";
  std::string text = detail::read_file(path, detail::kLargestJsonBytes);
  try {
    HfModel model{{std::move(text), values}, {}};
    model.shapes = shapes_of(*this, path, model.fields);
    tell_doubts(model);
    return model;
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace wavetune::cli
