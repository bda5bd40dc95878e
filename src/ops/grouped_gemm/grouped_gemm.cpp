#include "wavetune/grouped_gemm.hpp"

#include "ops/grouped_gemm/launch.hpp"
#include "ops/grouped_gemm/moe.hpp"

namespace wavetune {

using detail::Runner;

GroupedGemm::GroupedGemm() : runner_(std::make_shared<Runner>(detail::grouped_gemm_op)) {}
GroupedGemm::GroupedGemm(const std::filesystem::path& table)
    : runner_(std::make_shared<Runner>(detail::grouped_gemm_op, table)) {}
GroupedGemm::GroupedGemm(Untuned tag)
    : runner_(std::make_shared<Runner>(detail::grouped_gemm_op, tag)) {}

void GroupedGemm::operator()(const GroupedGemmArguments& arguments, Stream stream) const {
  detail::run_grouped_gemm(*runner_, arguments, stream);
}

void GroupedGemm::operator()(const MoeArguments& arguments, Stream stream) const {
  detail::run_moe(*runner_, {arguments}, stream);
}

void GroupedGemm::warm_up(DataType type) const { runner_->warm_up(type); }

Config GroupedGemm::config(const GroupedGemmArguments& arguments) const {
  detail::validate_grouped_size(arguments);
  GroupedGemmArguments usual = arguments;
  usual.type = DataType::bf16;
  return runner_->config(detail::problem_of(usual));
}

void grouped_gemm(const GroupedGemmArguments& arguments, Stream stream) {
  detail::validate_grouped_gemm(arguments);
  if (arguments.rows > 0) detail::of_current_context<GroupedGemm>()(arguments, stream);
}

void moe(const MoeArguments& arguments, Stream stream) {
  detail::validate_moe(arguments);
  if (arguments.tokens > 0) detail::of_current_context<GroupedGemm>()(arguments, stream);
}

}  // namespace wavetune
