// The activation between a dense MLP's products, for models that keep gate and up weights apart.
// Bound by memory bandwidth, it has nothing to tune.

#include "base/numbers.hpp"
#include "cuda/sources.hpp"
#include "ops/operands.hpp"
#include "ops/runner.hpp"

namespace wavetune::detail {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kUnitElements = 8;

/// out = silu(gate) * up, rounded once, on dense arrays of `count` elements.
struct Arguments {
  const void* gate;
  const void* up;
  void* out;
  std::int64_t count;
  DataType type;
};

std::vector<Program> helpers(DataType type) {
  Program program = embedded_program("swiglu/swiglu.cu", "wavetune_swiglu");
  program.defines["ELEMENT"] = type_name(type);
  program.threads = kThreads;
  return {program};
}

void run(Runner& runner, const Arguments& x, Stream stream) {
  validate_count("count", x.count, 0, kLongestStride);
  if (x.count % kUnitElements != 0) reject("count must be a multiple of 8, not {}", x.count);
  if (x.count == 0) return;
  validate_array("gate", x.gate);
  validate_array("up", x.up);
  validate_array("out", x.out);
  const std::int64_t units = x.count / kUnitElements;
  runner.helper(0, x.type).launch({static_cast<unsigned>(ceil_div(units, kThreads))}, stream,
                                  x.gate, x.up, x.out, units);
}

[[maybe_unused]] const Op& registered = register_op(
    {.name = "swiglu",
     .title = "SwiGLU",
     .helpers = helpers,
     .calls = {make_call<Arguments>("swiglu", run,
                                    {WAVETUNE_FIELD(gate), WAVETUNE_FIELD(up), WAVETUNE_FIELD(out),
                                     WAVETUNE_FIELD(count), WAVETUNE_FIELD(type)})}});

}  // namespace
}  // namespace wavetune::detail
