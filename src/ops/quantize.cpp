// Quantising activations apart from a product. Bound by memory bandwidth, it has nothing to tune.

#include "ops/fp8.hpp"
#include "ops/operands.hpp"

namespace wavetune {
namespace detail {
namespace {

constexpr const char* kTitle = "quantising";

void validate(const QuantizeArguments& x) {
  validate_count("rows", x.rows, 0);
  validate_side("columns", x.columns);
  validate_fp8_side("columns", x.columns);
  validate_result_type(kTitle, x.type);
  if (x.rows == 0) return;
  validate_array("x", x.x);
  validate_array("q", x.q);
  validate_stride("ldx", x.ldx, x.columns);
  validate_stride("ldq", x.ldq, x.columns);
  validate_fp8_side("ldq", x.ldq);
  validate_activation_scales("scales", x.scales);
}

void run(Runner& runner, const QuantizeArguments& x, Stream stream) {
  validate(x);
  if (x.rows == 0) return;
  Quantization how{.scales = x.scales, .powers_of_two = x.powers_of_two};
  if (x.scales.per != Scales::Per::tensor) how.scales.data = nullptr;
  launch_gather(runner.helper(0, x.type), x, &how, stream);
}

const Op& quantize_op =
    register_op({.name = "quantize",
                 .title = kTitle,
                 .helpers = [](DataType type) { return std::vector{gather_program(type)}; },
                 .calls = {make_call<QuantizeArguments>(
                     "quantize", run,
                     {WAVETUNE_FIELD(x), WAVETUNE_FIELD(q), WAVETUNE_FIELD(rows),
                      WAVETUNE_FIELD(columns), WAVETUNE_FIELD(type), WAVETUNE_SCALES_FIELDS(scales),
                      WAVETUNE_FIELD(powers_of_two), WAVETUNE_FIELD(ldx), WAVETUNE_FIELD(ldq)})}});

struct Quantizer {
  mutable Runner runner{quantize_op};
};

}  // namespace
}  // namespace detail

void quantize(const QuantizeArguments& arguments, Stream stream) {
  detail::validate(arguments);
  if (arguments.rows == 0) return;
  detail::run(detail::of_current_context<detail::Quantizer>().runner, arguments, stream);
}

}  // namespace wavetune
