#include "wavetune/gemm.hpp"

#include "ops/fp8.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/operands.hpp"

namespace wavetune {

using detail::Runner;

Gemm::Gemm() : runner_(std::make_shared<Runner>(detail::gemm_op)) {}
Gemm::Gemm(const std::filesystem::path& table)
    : runner_(std::make_shared<Runner>(detail::gemm_op, table)) {}
Gemm::Gemm(Untuned tag) : runner_(std::make_shared<Runner>(detail::gemm_op, tag)) {}

void Gemm::operator()(const GemmArguments& arguments, Stream stream) const {
  detail::run_gemm(*runner_, {arguments}, stream);
}

void Gemm::warm_up(DataType type) const { runner_->warm_up(type); }

Config Gemm::config(std::int64_t m, std::int64_t n, std::int64_t k) const {
  return config(m, n, k, DataType::bf16);
}

Config Gemm::config(std::int64_t m, std::int64_t n, std::int64_t k, DataType type) const {
  detail::validate_gemm_size(m, n, k);
  return runner_->config({type, {}, {m, n, k}});
}

std::int64_t gemm_workspace_bytes(std::int64_t m, std::int64_t k) {
  detail::validate_count("m", m, 0);
  detail::validate_side("k", k);
  return detail::QuantizedRows::bytes(m, k);
}

void gemm(const GemmArguments& arguments, Stream stream) {
  detail::validate_gemm(arguments);
  if (arguments.m > 0) detail::of_current_context<Gemm>()(arguments, stream);
}

}  // namespace wavetune
