#include "measure/child_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

/// Repeats `send` or `recv` until all bytes have moved. False once the other end is gone.
bool transfer_all(const Channel& channel, const auto& transfer, void* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t moved =
        transfer(channel.socket, static_cast<char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    if (moved < 0) channel.on_signal();
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

/// An exception must not unwind into the copy of the parent's stack.
[[noreturn]] void run_child(pid_t parent, int socket, const ChildProcess::Main& main) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // In a group of its own it gets no Ctrl-C, which would pass for a crash, and the programs that it
  // starts can be killed with it. It may still write to the terminal.
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);
  if (getppid() == parent) main({socket});
  _exit(0);  // The parent's exit handlers and buffered output are not the child's to run.
}

}  // namespace

void Channel::send(const nlohmann::json& message) const {
  std::vector<std::uint8_t> bytes = nlohmann::json::to_cbor(message);
  std::size_t size = bytes.size();
  transfer_all(*this, ::send, &size, sizeof size);
  transfer_all(*this, ::send, bytes.data(), size);
}

std::optional<nlohmann::json> Channel::receive() const {
  std::size_t size = 0;
  if (!transfer_all(*this, ::recv, &size, sizeof size)) return std::nullopt;
  std::vector<std::uint8_t> bytes(size);
  if (!transfer_all(*this, ::recv, bytes.data(), size)) return std::nullopt;
  return nlohmann::json::from_cbor(bytes);
}

ChildProcess::ChildProcess(const Main& main, const ProcessHooks& hooks) {
  std::array<int, 2> sockets{-1, -1};
  const pid_t parent = getpid();
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0) pid_ = hooks.fork();
  const int cause = errno;
  if (pid_ <= 0) close(sockets[0]);
  if (pid_ == 0) run_child(parent, sockets[1], main);
  close(sockets[1]);
  if (pid_ < 0) fail("cannot start a worker process: {}", std::strerror(cause));
  channel_ = {sockets[0], hooks.on_signal};
}

ChildProcess::~ChildProcess() {
  if (alive()) stop();
  close(channel_.socket);
}

void ChildProcess::kill() const {
  if (!alive()) return;
  killpg(pid_, SIGKILL);
  ::kill(pid_, SIGKILL);  // It may not have its group yet.
}

std::string ChildProcess::stop() {
  kill();
  int status = 0;
  const pid_t pid = std::exchange(pid_, -1);
  // There is no status either if the program ignores SIGCHLD.
  if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) return "its process is gone";
  if (!WIFSIGNALED(status))
    return fmt::format("its process exited with status {}", WEXITSTATUS(status));
  fatal_signal_ = WTERMSIG(status);
  return fmt::format("its process died ({})", strsignal(fatal_signal_));
}

}  // namespace wavetune::detail
