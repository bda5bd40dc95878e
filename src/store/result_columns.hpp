// Tells a config's parameters from the other columns that people keep beside their timings, such as
// a rate, a timestamp or the name of a layer.
#pragma once

#include "store/csv.hpp"

namespace wavetune::detail {

using Columns = std::vector<std::size_t>;

/// Those of the `doubtful` columns that cannot be part of a config, judged by the rows that
/// `reader` has not yet read. `parameters` are known to be.
Columns result_columns(CsvReader reader, const Columns& shape, const Columns& parameters,
                       const Columns& doubtful);

}  // namespace wavetune::detail
