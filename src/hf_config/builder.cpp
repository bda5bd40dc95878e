#include "hf_config/builder.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace wavetune::detail {

ModelBuilder::ModelBuilder(Fields config, Parallelism gpus)
    : fields(std::move(config)), parallelism(gpus) {
  if (parallelism.tensor % parallelism.expert != 0 &&
      parallelism.expert % parallelism.tensor != 0) {
    reject("one of --tp ({}) and --ep ({}) must divide the other", parallelism.tensor,
           parallelism.expert);
  }
}

void ModelBuilder::add(Operation operation) {
  operation.quantization = formats.of(operation, layer, path);
  for (Operation& known : result.operations) {
    operation.count = known.count;
    if (known == operation) {
      ++known.count;
      return;
    }
  }
  operation.count = 1;
  result.operations.push_back(std::move(operation));
}

void ModelBuilder::add_gemm(const std::string& name, std::int64_t n, std::int64_t k) {
  add({.name = name, .n = n, .k = k});
}

void ModelBuilder::add_grouped_gemm(const std::string& name, std::int64_t n, std::int64_t k,
                                    std::int64_t experts, std::int64_t top_k) {
  if (top_k > experts) reject("a token cannot take {} of {} experts", top_k, experts);
  if (experts % parallelism.expert != 0) {
    reject("--ep {} does not divide the experts ({})", parallelism.expert, experts);
  }
  add({.family = Family::Kind::grouped_gemm,
       .name = name,
       .n = n,
       .k = k,
       .experts = experts / parallelism.expert,
       .all_experts = experts,
       .top_k = top_k});
}

std::int64_t ModelBuilder::assume(const std::string& field, std::int64_t value,
                                  const std::string& reason) {
  std::string note = fmt::format("{}={}, {}", field, value, reason);
  if (std::ranges::count(result.assumptions, note) == 0) result.assumptions.push_back(note);
  return value;
}

std::int64_t ModelBuilder::shard(std::int64_t total, const char* what) const {
  if (total % parallelism.tensor != 0) {
    reject("--tp {} does not divide {} ({})", parallelism.tensor, what, total);
  }
  return total / parallelism.tensor;
}

std::int64_t ModelBuilder::shard_or_copy(std::int64_t total, const char* what) const {
  return parallelism.tensor % total == 0 ? 1 : shard(total, what);
}

std::int64_t ModelBuilder::shard_expert(std::int64_t width) const {
  const std::int64_t sharers = std::max<std::int64_t>(parallelism.tensor / parallelism.expert, 1);
  if (width % sharers != 0) {
    reject("--tp {} does not divide an expert's width ({}); try --ep", parallelism.tensor, width);
  }
  return width / sharers;
}

ModelShapes ModelBuilder::finish() {
  if (parallelism.expert > 1 &&
      std::ranges::count(result.operations, Family::Kind::grouped_gemm, &Operation::family) == 0) {
    reject("it has no experts, so --ep has no meaning");
  }
  return std::move(result);
}

}  // namespace wavetune::detail
