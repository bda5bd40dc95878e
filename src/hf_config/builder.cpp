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

}  // namespace wavetune::detail
