#include "hf_config/builder.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace wavetune::detail {

ModelBuilder::ModelBuilder(Fields config, Parallelism parallelism)
    : fields(std::move(config)), split(parallelism) {
  if (split.tensor % split.expert != 0 && split.expert % split.tensor != 0) {
    reject("one of --tp ({}) and --ep ({}) must divide the other", split.tensor, split.expert);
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
  if (total % split.tensor != 0) {
    reject("--tp {} does not divide {} ({})", split.tensor, what, total);
  }
  return total / split.tensor;
}

std::int64_t ModelBuilder::shard_or_copy(std::int64_t total, const char* what) const {
  return split.tensor % total == 0 ? 1 : shard(total, what);
}

}  // namespace wavetune::detail
