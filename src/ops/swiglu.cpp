#include "ops/swiglu.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/memory.hpp"
#include "cuda/sources.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kUnitElements = 8;

}  // namespace

Program swiglu_program(DataType type) {
  Program program = embedded_program("swiglu/swiglu.cu", "wavetune_swiglu");
  program.defines["ELEMENT"] = type_name(type);
  program.threads = kThreads;
  return program;
}

Swiglu::Swiglu(const Device& device)
    : kernels_(std::make_shared<KernelSet>(
          device, 1, [](std::size_t, DataType type) { return swiglu_program(type); })) {}

void Swiglu::operator()(const SwigluArguments& x, Stream stream) const {
  validate_element("SwiGLU", x.type);
  validate_count("count", x.count, 0, kLongestStride);
  if (x.count % kUnitElements != 0) reject("count must be a multiple of 8, not {}", x.count);
  if (x.count == 0) return;
  validate_array("gate", x.gate);
  validate_array("up", x.up);
  validate_array("out", x.out);
  const std::int64_t units = x.count / kUnitElements;
  kernels_->at(0, x.type).launch({static_cast<unsigned>(ceil_div(units, kThreads))}, stream, x.gate,
                                 x.up, x.out, units);
}

}  // namespace wavetune::detail
