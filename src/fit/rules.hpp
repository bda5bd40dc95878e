// Conditions on shapes, and a decision tree over them that has one fixed config in each leaf.
#pragma once

#include "select/core/condition.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

/// Alignments and sizes that each leave at least `least_side` of the points on either side.
std::vector<core::Condition> candidate_conditions(std::span<const Shape> points,
                                                  std::size_t least_side);

/// The log slowdown of a config on a trial that has a best one. A failure counts as very slow, and
/// a config that was not measured as the slowest that was.
double loss_of(const Trial& trial, std::optional<Timing> timing);

struct Rule {
  std::vector<core::Condition> conditions;
  std::size_t config;
};

/// A shape takes the first rule whose conditions all hold; the last has none. Every trial must have
/// a best config.
std::vector<Rule> learn_rules(const Recording& recording);

}  // namespace wavetune::detail
