// Finds the rows of a recording that tell of an accident, and not of their config.
#pragma once

#include <string>

#include "store/recording.hpp"

namespace wavetune::detail {

/// Removes each time that is far from what its config takes on all the shapes most like its own,
/// and each failure that looks like chance. Returns a message that names them; empty if there are
/// none.
std::string set_aside_suspect_rows(Recording& recording);

}  // namespace wavetune::detail
