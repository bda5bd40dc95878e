// Reads the options and the model, and hands over to Python, where the engines' kernels are.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/fitting.hpp"
#include "cli/model_options.hpp"
#include "family/core/shapes.hpp"

namespace wavetune::cli {
namespace {

namespace fs = std::filesystem;
using detail::quote;
using detail::reject;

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

/// One GPU's share of a layer of experts.
Json layer_of(const Arguments& arguments) {
  std::vector<detail::Operation> calls = read_model(arguments, "config").operations;
  std::erase_if(calls, [](const auto& call) { return call.family != Family::Kind::grouped_gemm; });
  if (calls.empty()) reject("{} has no layers of experts", arguments.text("config"));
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

/// Empty if the option is not given.
std::string choice_of(const Arguments& arguments, const std::string& name,
                      const std::vector<std::string>& choices) {
  std::string choice = detail::lower_case(arguments.text(name));
  if (arguments.has(name) && std::ranges::count(choices, choice) == 0) {
    reject("{} takes one of {}, not {}", name, detail::join(choices, ", "), quote(choice));
  }
  return choice;
}

std::vector<std::int64_t> counts_of(const Arguments& arguments, const std::string& name) {
  const std::vector<double> values = arguments.numbers(name);
  for (const double value : values) {
    if (value < 1 || value > kMostTokens || value != std::floor(value)) {
      reject("{} takes integers from 1 to {}, not {}", name, kMostTokens, value);
    }
  }
  return {values.begin(), values.end()};
}

/// What `read_job` in the Python package reads.
std::string job_of(const Arguments& arguments) try {
  Json job;
  job["engine"] = choice_of(arguments, "--engine", {"vllm", "sglang"});
  job["dtype"] = choice_of(arguments, "--dtype", {"bf16", "fp16", "fp8"});
  job["block_shape"] = counts_of(arguments, "--block-shape");
  job["held_out"] = counts_of(arguments, "--hold-out");
  job["max_tokens"] = arguments.integer("--max-tokens", 16384, 1, kMostTokens);
  job["budget_s"] = read_budget_s(arguments, 120);
  job["package"] = arguments.text("--package");
  job["output"] = arguments.text("--output");
  job["against"] = arguments.all("--against");
  job["config"] = arguments.text("config");
  job["layer"] = layer_of(arguments);
  return job.dump(-1, ' ', true);
} catch (const Json::type_error&) {
  reject("the paths must be UTF-8");
}

/// That of the environment which holds this program, if it has one.
std::string python_of(const Arguments& arguments, const fs::path& here) {
  std::error_code absent;
  const bool beside = is_regular_file(here / "python3", absent);
  return arguments.text("--python", beside ? (here / "python3").string() : "python3");
}

void run(const Arguments& arguments) {
  std::error_code absent;
  const fs::path here = fs::read_symlink("/proc/self/exe", absent).parent_path();
  const bool built = is_directory(here / "python/wavetune", absent);
  std::vector<std::string> words{python_of(arguments, here), "-c", kProgram,
                                 built ? (here / "python").string() : "", job_of(arguments)};
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers.front(), pointers.data());
  const std::error_code error(errno, std::generic_category());
  reject("cannot run {}: {}; name the engine's Python with --python", quote(words.front()),
         error.message());
}

}  // namespace

Command moe_command() {
  return {
      "moe",
      "Tune vLLM's or SGLang's Triton MoE kernel for a model, and write the files that it loads",
      with_model_options({
          {"config", "FILE", "A Hugging Face config.json, or its folder", Option::Count::one, true},
          {"--engine", "NAME", "vllm or sglang (default: the one that is installed)"},
          {"-o,--output", "FOLDER",
           "Default: the folder that the engine's variable names, else moe-configs"},
          {"--against", "FILE", "Race this file's configs too", Option::Count::many},
          {"--budget", "TIME", "Such as 90s or 5m, compiling included (default 120s)"},
          {"--max-tokens", "N", "The largest batch to measure (default 16384)"},
          {"--dtype", "TYPE", "bf16, fp16 or fp8 (default: as the config says)"},
          {"--block-shape", "N,K", "fp8: the weights that share a scale, such as 128,128"},
          {"--hold-out", "N,N", "Batch sizes not to measure, so that you can score on them"},
          {"--package", "FOLDER", "An unpacked wheel or a checkout, for the installed engine"},
          {"--python", "PROGRAM", "Default: the one beside this program, else python3"},
      }),
      {"moe config.json --tp 2", "moe Qwen3-30B-A3B --engine sglang --tp 8 --ep 8 -o tuned"},
      run};
}

}  // namespace wavetune::cli
