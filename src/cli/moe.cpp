// Reads the options and the model, and hands over to Python, where the engines' kernels are.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "cli/model_options.hpp"
#include "family/core/shapes.hpp"

namespace wavetune::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kMostTokens = 1 << 20;

/// Its first argument is the folder in which a build keeps the package.
constexpr const char* kProgram = R"(import importlib.util, sys
sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path])
for name in ("wavetune", "torch", "triton"):
    if importlib.util.find_spec(name) is None:
        sys.exit(f"wavetune: {sys.executable} has no package {name}; install WaveTune with pip "
                 "where the engine is, or choose another Python with --python")
from wavetune._moe import main
sys.exit(main(sys.argv[1]))
)";

using Json = nlohmann::json;

struct Options : ModelOptions {
  std::string engine, dtype, output, package, python;
  std::vector<std::string> against;
  std::vector<double> block_shape, held_out;
  std::int64_t max_tokens = 16384;
  double budget_s = 120;
};

/// One GPU's share of a layer of experts.
Json layer_of(const Options& options) {
  std::vector<detail::Operation> calls = options.read().operations;
  std::erase_if(calls, [](const auto& call) { return call.family != Family::Kind::grouped_gemm; });
  if (calls.empty()) reject("{} has no layers of experts", options.config);
  const detail::Operation& up = calls.front();
  const detail::Operation& down = calls.back();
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

/// What `read_job` in the Python package reads.
std::string job_of(const Options& options) try {
  const Json job{{"engine", options.engine},
                 {"dtype", options.dtype},
                 {"block_shape", counts_of("--block-shape", options.block_shape)},
                 {"held_out", counts_of("--hold-out", options.held_out)},
                 {"max_tokens", options.max_tokens},
                 {"budget_s", options.budget_s},
                 {"package", options.package},
                 {"output", options.output},
                 {"against", options.against},
                 {"config", options.config},
                 {"layer", layer_of(options)}};
  return job.dump(-1, ' ', true);
} catch (const Json::type_error&) {
  reject("the paths must be UTF-8");
}

void run(const CLI::App& command, Options& options) {
  std::error_code absent;
  const fs::path here = fs::read_symlink("/proc/self/exe", absent).parent_path();
  const bool built = is_directory(here / "python/wavetune", absent);
  if (command.count("--python") == 0) {
    options.python = is_regular_file(here / "python3", absent) ? here / "python3" : "python3";
  }
  std::vector<std::string> words{options.python, "-c", kProgram,
                                 built ? (here / "python").string() : "", job_of(options)};
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers.front(), pointers.data());
  const std::error_code error(errno, std::generic_category());
  reject("cannot run {}: {}; name the engine's Python with --python", quote(words.front()),
         error.message());
}

}  // namespace

void add_moe(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "moe",
      "Tune vLLM's or SGLang's Triton MoE kernel for a model, and write the files that it loads",
      run, {"moe config.json --tp 2", "moe Qwen3-30B-A3B --engine sglang --tp 8 --ep 8 -o tuned"});
  command.add_option("config", options.config, "A Hugging Face config.json, or its folder")
      ->type_name("FILE")
      ->required();
  command.add_option("--engine", options.engine, "Default: the one that is installed")
      ->transform(CLI::IsMember({"vllm", "sglang"}, CLI::ignore_case));
  command
      .add_option("-o,--output", options.output,
                  "Default: the folder that the engine's variable names, else moe-configs")
      ->type_name("FOLDER");
  command.add_option("--against", options.against, "Race this file's configs too")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_seconds(command, "--budget", options.budget_s,
              "Such as 90s or 5m, compiling included (default 120s)");
  add_integer(command, "--max-tokens", options.max_tokens, 1, kMostTokens,
              "The largest batch to measure (default 16384)");
  command.add_option("--dtype", options.dtype, "Default: as the config says")
      ->transform(CLI::IsMember({"bf16", "fp16", "fp8"}, CLI::ignore_case));
  add_numbers(command, "--block-shape", options.block_shape,
              "fp8: the weights that share a scale, such as 128,128");
  add_numbers(command, "--hold-out", options.held_out,
              "Batch sizes not to measure, so that you can score on them");
  command
      .add_option("--package", options.package,
                  "An unpacked wheel or a checkout, for the installed engine")
      ->type_name("FOLDER");
  command
      .add_option("--python", options.python, "Default: the one beside this program, else python3")
      ->type_name("PROGRAM");
  options.add_to(command);
}

}  // namespace wavetune::cli
