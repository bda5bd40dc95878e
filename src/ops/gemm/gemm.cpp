#include "wavetune/gemm.hpp"

#include "ops/gemm/launch.hpp"

namespace wavetune {

using detail::Runner;

Gemm::Gemm() : runner_(std::make_shared<Runner>(detail::gemm_op)) {}
Gemm::Gemm(const std::filesystem::path& table)
    : runner_(std::make_shared<Runner>(detail::gemm_op, table)) {}
Gemm::Gemm(Untuned tag) : runner_(std::make_shared<Runner>(detail::gemm_op, tag)) {}

void Gemm::operator()(const GemmArguments& arguments, Stream stream) const {
  detail::run_gemm(*runner_, arguments, stream);
}

void Gemm::warm_up(DataType type) const { runner_->warm_up(type); }

Config Gemm::config(std::int64_t m, std::int64_t n, std::int64_t k) const {
  detail::validate_gemm_size(m, n, k);
  return runner_->config({DataType::bf16, {}, {m, n, k}});
}

void gemm(const GemmArguments& arguments, Stream stream) {
  detail::validate_gemm(arguments);
  if (arguments.m > 0) detail::of_current_context<Gemm>()(arguments, stream);
}

}  // namespace wavetune
