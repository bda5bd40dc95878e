#pragma once

#include <string>

namespace wavetune::detail {

/// A text file's bytes as valid UTF-8 with no byte-order mark. UTF-16 is known by its mark or by
/// its zero bytes; a byte that is not part of any UTF-8 sequence is read as Latin-1.
std::string to_utf8(std::string bytes);

}  // namespace wavetune::detail
