// From attention's arguments to a kernel launch.
#pragma once

#include "ops/attention/variant.hpp"
#include "wavetune/attention.hpp"

namespace wavetune::detail {

/// These throw InputError, naming the argument and what it must be.
void validate_head_dim(std::int64_t head_dim);
void validate_attention_size(const AttentionArguments& arguments);
void validate_attention(const AttentionArguments& arguments);

/// The most tokens that a sequence can have on an axis of `tokens`.
std::int64_t longest(const Sequences& sequences, std::int64_t tokens);

inline bool is_empty(const AttentionArguments& arguments) {
  return arguments.batch == 0 || arguments.q_len == 0;
}

/// `arguments` must be valid and not empty, and `kernel` built from `variant` for their type.
void launch_attention(const CompiledKernel& kernel, const AttentionVariant& variant,
                      const AttentionArguments& arguments, Stream stream);

}  // namespace wavetune::detail
