#include "family/descriptor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/expression.hpp"
#include "family/shapes.hpp"

namespace wavetune {
namespace detail {
namespace {

/// Indexed by Family::Kind. It grows only before `main`.
std::deque<FamilyDescriptor>& registry() {
  // Never destroyed, as a Selector may be used until the process ends.
  static auto* const kAll = new std::deque<FamilyDescriptor>{
      gemm_descriptor(), grouped_gemm_descriptor(), attention_descriptor(), {.name = "custom"}};
  return *kAll;
}

}  // namespace

Family::Kind register_family(FamilyDescriptor descriptor) {
  if (std::ranges::count(registry(), descriptor.name, &FamilyDescriptor::name) > 0) {
    fail("there are two families called {}", descriptor.name);
  }
  const auto kind = static_cast<Family::Kind>(registry().size());
  FamilyDescriptor& added = registry().emplace_back(std::move(descriptor));
  for (const std::string& text : added.mapped_dimensions) {
    added.mapped_formulas.push_back(Expression(text).bind(built_in_family(kind).dimensions, {}));
  }
  // It would give shapes of the mapping's dimensions, not of the family's.
  if (!added.mapped_formulas.empty()) added.shape_of_grid = nullptr;
  return kind;
}

const FamilyDescriptor& descriptor_of(Family::Kind kind) {
  return registry().at(static_cast<std::size_t>(kind));
}

std::vector<Family::Kind> built_in_families() {
  std::vector<Family::Kind> kinds;
  for (std::size_t i = 0; i < registry().size(); ++i) {
    if (!registry()[i].dimensions.empty()) kinds.push_back(static_cast<Family::Kind>(i));
  }
  return kinds;
}

Family built_in_family(Family::Kind kind) {
  const FamilyDescriptor& descriptor = descriptor_of(kind);
  Family family{kind, {}, descriptor.blocks, descriptor.loops, descriptor.bytes};
  for (const DimensionRule& rule : descriptor.dimensions) family.dimensions.push_back(rule.range);
  return family;
}

Family::Kind family_kind(std::string_view name) {
  std::vector<std::string_view> names;
  for (const FamilyDescriptor& descriptor : registry()) {
    if (descriptor.name == name) return static_cast<Family::Kind>(names.size());
    names.push_back(descriptor.name);
  }
  reject("unknown family {}; choose from {}", quote(name), fmt::join(names, ", "));
}

}  // namespace detail

Family Family::gemm() { return detail::built_in_family(Kind::gemm); }
Family Family::grouped_gemm() { return detail::built_in_family(Kind::grouped_gemm); }
Family Family::attention() { return detail::built_in_family(Kind::attention); }

Family Family::custom(std::vector<Dimension> dimensions, std::string blocks, std::string loops,
                      std::string bytes) {
  Family family{Kind::custom, std::move(dimensions), std::move(blocks), std::move(loops),
                std::move(bytes)};
  detail::validate_family(family);
  return family;
}

}  // namespace wavetune
