#include "cuda/sources.hpp"

#include <vector>

#include "base/fail.hpp"

namespace wavetune::detail {

Program embedded_program(std::string_view file, std::string entry) {
  Program program;
  program.source = embedded_text(kernel_files(), file);
  program.entry = std::move(entry);
  for (std::vector<std::string_view> unread{program.source}; !unread.empty();) {
    const std::string_view text = unread.back();
    unread.pop_back();
    for (const EmbeddedFile& header : kernel_files()) {
      if (text.find(fmt::format("#include \"{}\"", header.name)) != std::string_view::npos &&
          program.headers.emplace(header.name, header.text).second) {
        unread.push_back(header.text);
      }
    }
  }
  return program;
}

CompiledKernel support_kernel(std::string entry, int threads) {
  Program program = embedded_program("support/support.cu", std::move(entry));
  program.threads = threads;
  return CompiledKernel(program);
}

}  // namespace wavetune::detail
