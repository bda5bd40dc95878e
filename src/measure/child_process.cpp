#include "measure/child_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

/// Repeats `transfer(offset, count)` until `bytes` have moved. False once the other end is gone.
template <typename Transfer>
bool transfer_all(std::size_t bytes, const Transfer& transfer) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t moved = transfer(done, bytes - done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

bool receive_all(int socket, void* data, std::size_t bytes) {
  return transfer_all(bytes, [&](std::size_t offset, std::size_t count) {
    return recv(socket, static_cast<char*>(data) + offset, count, 0);
  });
}

/// An exception must not unwind into the copy of the parent's stack.
[[noreturn]] void live(pid_t parent, const Channel& channel,
                       const std::function<void(const Channel&)>& serve) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What Ctrl-C does is the parent's to decide; here it would pass for a crash.
  std::signal(SIGINT, SIG_IGN);
  if (getppid() == parent) serve(channel);
  _exit(0);  // The parent's exit handlers and buffered output are not the child's to run.
}

}  // namespace

void Channel::send(const Message& message) const {
  const std::string frame = Message::of(message.bytes_).bytes_;
  transfer_all(frame.size(), [&](std::size_t offset, std::size_t count) {
    return ::send(socket_, frame.data() + offset, count, MSG_NOSIGNAL);
  });
}

std::optional<Message> Channel::receive() const {
  std::size_t size = 0;
  if (!receive_all(socket_, &size, sizeof size)) return std::nullopt;
  Message message;
  message.bytes_.resize(size);
  if (!receive_all(socket_, message.bytes_.data(), size)) return std::nullopt;
  return message;
}

ChildProcess::ChildProcess(const std::function<void(const Channel&)>& serve) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    fail("cannot start a worker process: {}", std::strerror(errno));
  }
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) {
    close(sockets[0]);
    live(parent, Channel(sockets[1]), serve);
  }
  const int cause = errno;
  close(sockets[1]);
  if (pid_ < 0) {
    close(sockets[0]);
    fail("cannot start a worker process: {}", std::strerror(cause));
  }
  channel_ = Channel(sockets[0]);
}

ChildProcess::~ChildProcess() {
  if (alive()) stop();
  close(channel_.socket());
}

std::string ChildProcess::stop() {
  if (!alive()) return "its process is gone";
  int status = 0;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  return WIFSIGNALED(status)
             ? fmt::format("its process died ({})", strsignal(WTERMSIG(status)))
             : fmt::format("its process exited with status {}", WEXITSTATUS(status));
}

}  // namespace wavetune::detail
