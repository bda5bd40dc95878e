// Source files that the build copies into the library as text.
#pragma once

#include <span>
#include <string_view>

namespace wavetune::detail {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

using EmbeddedFiles = std::span<const EmbeddedFile>;

inline std::string_view embedded_text(EmbeddedFiles files, std::string_view name) {
  for (const EmbeddedFile& file : files) {
    if (file.name == name) return file.text;
  }
  return {};
}

}  // namespace wavetune::detail
