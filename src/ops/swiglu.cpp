// The activation between a dense MLP's products, where it is not fused into the first.
// Bound by memory bandwidth, it has nothing to tune.

#include "base/numbers.hpp"
#include "cuda/sources.hpp"
#include "ops/operands.hpp"
#include "ops/runner.hpp"

namespace wavetune::detail {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kUnitElements = 8;

/// out = silu(gate) * up, rounded once, into a dense array. `ld` is the inputs' row stride.
struct Arguments {
  const void* gate;
  const void* up;
  void* out;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t ld;
  DataType type;
};

std::vector<Program> helpers(DataType type) {
  Program program = embedded_program("swiglu/swiglu.cu", "wavetune_swiglu");
  program.defines["ELEMENT"] = type_name(type);
  program.threads = kThreads;
  return {program};
}

void run(Runner& runner, const Arguments& x, Stream stream) {
  validate_count("columns", x.columns, 0, kLongestStride);
  if (x.columns % kUnitElements != 0) reject("columns must be a multiple of 8, not {}", x.columns);
  validate_stride("ld", x.ld, x.columns);
  if (x.columns == 0 || x.rows == 0) return;
  const std::int64_t stride = stride_or(x.ld, x.columns);
  validate_count("rows", x.rows, 0, kLongestStride / stride);
  validate_array("gate", x.gate);
  validate_array("up", x.up);
  validate_array("out", x.out);
  const std::int64_t units = x.rows * x.columns / kUnitElements;
  runner.helper(0, x.type).launch({static_cast<unsigned>(ceil_div(units, kThreads))}, stream,
                                  x.gate, x.up, x.out, units, x.columns / kUnitElements,
                                  (stride - x.columns) / kUnitElements);
}

[[maybe_unused]] const Op& registered = register_op(
    {.name = "swiglu",
     .title = "SwiGLU",
     .helpers = helpers,
     .calls = {make_call<Arguments>(
         "swiglu", run,
         {WAVETUNE_FIELD(gate), WAVETUNE_FIELD(up), WAVETUNE_FIELD(out), WAVETUNE_FIELD(rows),
          WAVETUNE_FIELD(columns), WAVETUNE_FIELD(ld), WAVETUNE_FIELD(type)})}});

}  // namespace
}  // namespace wavetune::detail
