// Parts the shapes into classes where one curve for each config does not fit them all.
#pragma once

#include <functional>

#include "select/table.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

/// Makes a table with a plain wave model.
using PlainFit = std::function<Table(const Recording&)>;

/// The plain table, unless its picks are poor and cross-validation shows that classes do better. A
/// class is an alignment or a range of sizes, and has curves of its own or one fixed config.
Table fit_in_classes(const Recording& recording, const PlainFit& fit_plain,
                     std::size_t most_configs);

/// Appends the classes of `part` to those of `whole`, each for `given` and under `conditions` too.
void add_classes(Table& whole, const Table& part, const Config& given,
                 std::span<const core::Condition> conditions);

/// Tells the user what parts the shapes. Empty if nothing does.
std::string describe_classes(const Table& table);

}  // namespace wavetune::detail
