// From attention's arguments to a kernel launch.
#pragma once

#include "ops/attention/variant.hpp"
#include "ops/runner.hpp"
#include "wavetune/attention.hpp"

namespace wavetune::detail {

extern const Op& attention_op;

inline AttentionShape attention_shape(PointView x) {
  return {x[0], x[1], x[2], x[3], x[4], x[5], x[6] != 0};
}
Problem problem_of(const AttentionArguments& arguments, DataType type);

/// These throw InputError, naming the argument and what it must be.
void validate_attention_size(const AttentionArguments& arguments);
void validate_attention(const AttentionArguments& arguments);
void run_attention(Runner& runner, const AttentionArguments& arguments, Stream stream);

inline bool is_empty(const AttentionArguments& arguments) {
  return arguments.batch == 0 || arguments.q_len == 0;
}

/// `arguments` must be valid and not empty, and `kernel` built from `variant` for their type.
void launch_attention(const CompiledKernel& kernel, const AttentionVariant& variant,
                      const AttentionArguments& arguments, Stream stream);

}  // namespace wavetune::detail
