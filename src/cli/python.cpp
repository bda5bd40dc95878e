#include "cli/python.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "measure/child_process.hpp"

namespace wavetune::cli {

std::filesystem::path own_folder() {
  std::error_code absent;
  return std::filesystem::read_symlink("/proc/self/exe", absent).parent_path();
}

std::string default_python() {
  // A portable wheel keeps this program in the package, and starts it from a script in bin/.
  for (const auto& folder :
       {own_folder(), std::filesystem::path(program_invocation_name).parent_path()}) {
    std::error_code absent;
    if (!folder.empty() && is_regular_file(folder / "python3", absent)) return folder / "python3";
  }
  return "python3";
}

std::error_code replace_process(std::vector<std::string> words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers.front(), pointers.data());
  return {errno, std::generic_category()};
}

std::string last_line_of(const std::vector<std::string>& words) {
  const detail::ChildProcess child([&](const detail::Channel& channel) {
    dup2(channel.socket, STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    if (replace_process(words)) _exit(127);
  });
  std::string text;
  std::array<char, 4096> buffer{};
  while (true) {
    const ssize_t count = read(child.channel().socket, buffer.data(), buffer.size());
    if (count <= 0) break;
    text.append(buffer.data(), count);
  }
  if (!text.ends_with('\n')) return "";
  text.pop_back();
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace wavetune::cli
