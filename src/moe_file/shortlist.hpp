// The few configs that are worth comparing on one shape.
#pragma once

#include "store/recording.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// Indices into `anchors.configs`, the likeliest first: the table's best, in turn with the fastest
/// on the grouped GEMMs of `anchors` that have the next fewer and the next more rows.
std::vector<std::size_t> shortlist(const Selector& table, const Recording& anchors,
                                   const Shape& shape);

}  // namespace wavetune::detail
