// Progress and warnings, which go to standard error.
#pragma once

#include <cstdio>
#include <string>

namespace wavetune::detail {

/// Never throws: a log that is full or closed must not cost the work that it reports on.
inline void log_text(const std::string& text) { std::fputs(text.c_str(), stderr); }

/// For the library, whose caller may be any program.
inline void log_warning(const std::string& message) { log_text("wavetune: " + message + '\n'); }

}  // namespace wavetune::detail
