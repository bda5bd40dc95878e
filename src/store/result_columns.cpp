#include "store/result_columns.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace wavetune::detail {
namespace {

/// The first rows of a long file tell as much as all of them.
constexpr std::size_t kMostCells = 1'000'000;
/// Few parameters take more values than this, and next to none as many fractions as the other.
constexpr std::size_t kManyValues = 32;
constexpr std::size_t kManyFractions = 8;

/// For each row, a hash of some of its cells. Adding two gives the hash of the cells of both.
using Keys = std::vector<std::uint64_t>;

Keys combined(Keys keys, const Keys& more, int sign = 1) {
  for (std::size_t row = 0; row < keys.size(); ++row) keys[row] += sign * more[row];
  return keys;
}

std::size_t distinct(Keys keys) {
  std::ranges::sort(keys);
  return std::unique(keys.begin(), keys.end()) - keys.begin();
}

std::uint64_t key_of(const CsvReader& reader, std::span<const std::size_t> columns) {
  std::uint64_t key = 0;
  for (const std::size_t column : columns) {
    key += Random(std::hash<std::string_view>()(reader.text(column)) + column).bits();
  }
  return key;
}

struct Candidate {
  std::size_t column;
  Keys keys;
  std::size_t values = 0;
  bool has_fractions = false;
};

/// A parameter tells apart rows of one shape, or follows from the other parameters; and the configs
/// that it makes are measured on shape after shape.
bool is_result(const Candidate& candidate, const Keys& shape, const Keys& others) {
  const Keys all = combined(others, candidate.keys);
  const std::size_t configs = distinct(others);
  const std::size_t timings = distinct(combined(others, shape));
  const std::size_t configs_with = distinct(all);
  const std::size_t timings_with = distinct(combined(all, shape));
  if (candidate.values > kManyValues && timings >= 4 * configs && timings_with < 2 * configs_with) {
    return true;
  }
  if (timings_with > timings) return false;
  // In a sparse search, it may be chance that no two rows of a shape differ in it alone.
  const std::size_t shapes = distinct(shape);
  const bool dense = timings >= 2 * shapes && 5 * timings >= shapes * configs;
  return (dense && configs_with > configs) ||
         (candidate.has_fractions && candidate.values > kManyFractions);
}

}  // namespace

Columns result_columns(CsvReader reader, const Columns& shape, const Columns& parameters,
                       const Columns& doubtful) {
  if (doubtful.empty()) return {};
  Keys shapes;
  Keys configs;
  std::vector<Candidate> candidates;
  for (const std::size_t column : doubtful) candidates.push_back({column, {}});
  while (shapes.size() * (doubtful.size() + 2) < kMostCells && reader.next_if_sound()) {
    shapes.push_back(key_of(reader, shape));
    configs.push_back(key_of(reader, parameters));
    for (Candidate& candidate : candidates) {
      candidate.keys.push_back(key_of(reader, {&candidate.column, 1}));
      const std::string text = replace_all(std::string(reader.text(candidate.column)), ",", ".");
      const double value = parse_number(text).value_or(0);
      candidate.has_fractions |= std::isfinite(value) && value != std::floor(value);
    }
  }
  for (Candidate& candidate : candidates) candidate.values = distinct(candidate.keys);
  std::ranges::stable_sort(candidates, {}, &Candidate::values);

  // One at a time, since results would cover for each other. Then each again beside all that were
  // kept, since a result of few values may have stood in for a parameter that came after it.
  Columns results;
  for (const bool again : {false, true}) {
    for (const Candidate& candidate : candidates) {
      if (std::ranges::count(results, candidate.column) > 0) continue;
      if (again) configs = combined(std::move(configs), candidate.keys, -1);
      if (is_result(candidate, shapes, configs)) {
        results.push_back(candidate.column);
      } else {
        configs = combined(std::move(configs), candidate.keys);
      }
    }
  }
  return results;
}

}  // namespace wavetune::detail
