// Reads the options and the model, and hands over to Python, where the engines' kernels are.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "cli/model_options.hpp"
#include "family/core/shapes.hpp"

namespace wavetune::cli {
namespace {

constexpr std::int64_t kMostTokens = 1 << 20;

/// Its first argument is the folder in which a build keeps the package.
constexpr const char* kProgram = R"(import sys
sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path])
import importlib.util
for name in ("wavetune", "torch", "triton"):
    if importlib.util.find_spec(name) is None:
        sys.exit(f"wavetune: {sys.executable} has no package {name}; install WaveTune with pip "
                 "where the engine is, or choose another Python with --python")
from wavetune._moe import main
sys.exit(main(sys.argv[1]))
)";

using Json = nlohmann::json;

struct Options : ModelOptions {
  std::string engine, dtype, output, package;
  std::vector<std::string> against;
  std::vector<double> block_shape, held_out;
  std::int64_t max_tokens = 16384;
  double budget_s = 120;
  bool per_channel = false;
};

/// One GPU's share of a layer of experts.
Json layer_of(std::vector<detail::Operation> calls, const Options& options) {
  std::erase_if(calls, [](const auto& call) { return !call.name.starts_with("expert_"); });
  if (calls.empty()) reject("{} has no layers of experts", options.config);
  // Layers that differ only in being quantised are listed apart.
  std::set<std::array<std::int64_t, 4>> ups;
  std::set<std::array<std::int64_t, 4>> downs;
  for (const detail::Operation& call : calls)
    (call.name == "expert_down" ? downs : ups).insert({call.n, call.k, call.experts, call.top_k});
  if (ups.size() != 1 || downs.size() != 1 || calls.front().experts != calls.back().experts) {
    reject("the experts of {} are not all of one shape; give a config with the layers to tune",
           options.config);
  }
  const detail::Operation& up = calls.front();
  const detail::Operation& down = calls[1];
  if (up.experts > static_cast<std::int64_t>(detail::core::kMostExperts)) {
    reject("a GPU can have at most {} experts, not {}; try --ep", detail::core::kMostExperts,
           up.experts);
  }
  return {{"experts", up.experts}, {"all_experts", up.all_experts},
          {"top_k", up.top_k},     {"hidden", up.k},
          {"up_width", up.n},      {"width", down.k}};
}

std::vector<std::int64_t> counts_of(const std::string& name, const std::vector<double>& values) {
  for (const double value : values) {
    if (value < 1 || value > kMostTokens || value != std::floor(value)) {
      reject("{} takes integers from 1 to {}, not {}", name, kMostTokens, value);
    }
  }
  return {values.begin(), values.end()};
}

/// The fields that are small enough for a command line: no list of layers or of their weights.
Json short_fields(Json value) {
  constexpr std::size_t kLongestBytes = 2000;
  constexpr std::size_t kMostKeys = 512;
  if (value.is_object() && value.size() <= kMostKeys) {
    for (Json& item : value) item = short_fields(std::move(item));
  } else if (value.dump(-1, ' ', true).size() > kLongestBytes) {
    return nullptr;
  }
  return value;
}

/// What `read_job` in the Python package reads.
std::string job_of(const Options& options) try {
  const HfModel model = options.read();
  const auto is_shared = [](const auto& call) { return call.name == "shared_down"; };
  const auto sets_experts = [](const auto& field) {
    return field.first.find("expert") != std::string::npos;
  };
  const Json job{
      {"engine", options.engine},
      {"dtype", options.dtype},
      {"block_shape", counts_of("--block-shape", options.block_shape)},
      {"held_out", counts_of("--hold-out", options.held_out)},
      {"max_tokens", options.max_tokens},
      {"budget_s", options.budget_s},
      {"package", options.package},
      {"output", options.output},
      {"against", options.against},
      {"per_channel", options.per_channel},
      {"tp", options.parallelism.tensor},
      {"ep", options.parallelism.expert},
      {"fields", short_fields(model.fields.all())},
      {"may_fuse_shared", std::ranges::any_of(model.shapes.operations, is_shared) &&
                              std::ranges::none_of(model.fields.settings(), sets_experts)},
      {"layer", layer_of(model.shapes.operations, options)}};
  return job.dump(-1, ' ', true);
} catch (const Json::type_error&) {
  reject("the paths must be UTF-8");
}

void run(const CLI::App& /*command*/, Options& options) {
  const std::filesystem::path package = own_folder() / "python";
  std::error_code absent;
  const bool built = is_directory(package / "wavetune", absent);
  const std::error_code error = replace_process(
      {options.python, "-c", kProgram, built ? package.string() : "", job_of(options)});
  reject("cannot run {}: {}; name the engine's Python with --python", quote(options.python),
         error.message());
}

}  // namespace

void add_moe(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "moe",
      "Tune vLLM's or SGLang's Triton MoE kernel for a model, and write the files that it loads",
      run, {"moe config.json --tp 2", "moe Qwen3-30B-A3B --engine sglang --tp 8 --ep 8 -o tuned"});
  add_file(command, "config", options.config, "A Hugging Face config.json, or its folder")
      ->required();
  command.add_option("--engine", options.engine, "Default: the one that is installed")
      ->transform(CLI::IsMember({"vllm", "sglang"}, CLI::ignore_case));
  command
      .add_option("-o,--output", options.output,
                  "Default: the folder that the engine's variable names, else moe-configs")
      ->type_name("FOLDER");
  add_file(command, "--against", options.against, "Race this file's configs too")
      ->allow_extra_args(false);
  add_seconds(command, "--budget", options.budget_s,
              "Such as 90s or 5m, compiling included (default 120s)");
  add_integer(command, "--max-tokens", options.max_tokens, 1, kMostTokens,
              "The largest batch to measure (default 16384)");
  command.add_option("--dtype", options.dtype, "Default: as the config says")
      ->transform(CLI::IsMember({"bf16", "fp16", "fp8"}, CLI::ignore_case));
  add_numbers(command, "--block-shape", options.block_shape,
              "fp8: the weights that share a scale, such as 128,128");
  command.add_flag("--per-channel", options.per_channel, "fp8: each row of a weight has a scale")
      ->excludes("--block-shape");
  add_numbers(command, "--hold-out", options.held_out,
              "Batch sizes not to measure, so that you can score on them");
  command
      .add_option("--package", options.package,
                  "An unpacked wheel or a checkout, for the installed engine")
      ->type_name("FOLDER");
  options.add_to(command);
}

}  // namespace wavetune::cli
