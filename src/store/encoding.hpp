#pragma once

#include <string>

namespace wavetune::detail {

/// A text file's bytes as UTF-8 with no byte-order mark. The mark names the charset. Without one
/// the bytes are left as they are, so a stray one matters only where it is read. Throws InputError,
/// with a message that starts "it", if the text is not what its mark says.
std::string to_utf8(std::string bytes);

bool is_utf8(std::string text);

}  // namespace wavetune::detail
