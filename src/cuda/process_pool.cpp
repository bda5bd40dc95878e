#include "cuda/process_pool.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "select/fail.hpp"
#include "select/numbers.hpp"

namespace wavetune::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Job = std::function<std::string(std::size_t)>;

/// Jobs handed to a child ahead of time keep it busy while the caller handles results.
constexpr std::size_t kQueuedJobs = 3;

struct ResultHeader {
  std::uint64_t succeeded;
  std::uint64_t bytes;
};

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

bool send_all(int socket, const void* data, std::size_t bytes) {
  return transfer_all(bytes, [&](std::size_t offset, std::size_t count) {
    return send(socket, static_cast<const char*>(data) + offset, count, MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, void* data, std::size_t bytes) {
  return transfer_all(bytes, [&](std::size_t offset, std::size_t count) {
    return recv(socket, static_cast<char*>(data) + offset, count, 0);
  });
}

[[noreturn]] void serve(int socket, const Job& job) {
  for (std::size_t index = 0; receive_all(socket, &index, sizeof index);) {
    JobResult result;
    try {
      result = {true, job(index)};
    } catch (const std::exception& error) {
      result = {false, error.what()};
    }
    const ResultHeader header{result.succeeded ? 1U : 0U, result.bytes.size()};
    if (!send_all(socket, &header, sizeof header) ||
        !send_all(socket, result.bytes.data(), header.bytes)) {
      break;
    }
  }
  _exit(0);  // The parent's exit handlers and buffered output are not the child's to run.
}

class Child {
 public:
  explicit Child(const Job& job) {
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
      fail("cannot start a worker process: {}", std::strerror(errno));
    }
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(0);
      close(sockets[0]);
      serve(sockets[1], job);
    }
    const int cause = errno;
    socket_ = sockets[0];
    close(sockets[1]);
    if (pid_ < 0) {
      close(socket_);
      fail("cannot start a worker process: {}", std::strerror(cause));
    }
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    stop();
    close(socket_);
  }

  [[nodiscard]] int socket() const { return socket_; }
  [[nodiscard]] bool alive() const { return pid_ > 0; }
  /// The first is running.
  [[nodiscard]] const std::deque<std::size_t>& jobs() const { return jobs_; }

  void give(std::size_t job) {
    if (jobs_.empty()) started_ = Clock::now();
    jobs_.push_back(job);
    send_all(socket_, &job, sizeof job);  // If the child is gone, `take` finds out.
  }

  /// The running job's result, if it has ended one way or another.
  std::optional<std::pair<std::size_t, JobResult>> take(std::chrono::milliseconds limit) {
    if (jobs_.empty()) return std::nullopt;
    JobResult result;
    if (pollfd readable{socket_, POLLIN, 0}; poll(&readable, 1, 0) > 0) {
      result = receive();
    } else if (Clock::now() - started_ > limit) {
      stop();
      result.bytes = fmt::format("stopped after {:g} s", static_cast<double>(limit.count()) / 1000);
    } else {
      return std::nullopt;
    }
    const std::size_t job = jobs_.front();
    jobs_.pop_front();
    started_ = Clock::now();
    return std::pair{job, std::move(result)};
  }

 private:
  JobResult receive() {
    if (ResultHeader header{}; receive_all(socket_, &header, sizeof header)) {
      JobResult result{header.succeeded != 0, std::string(header.bytes, '\0')};
      if (receive_all(socket_, result.bytes.data(), header.bytes)) return result;
    }
    const int status = stop();
    return {false, WIFSIGNALED(status)
                       ? fmt::format("its process died ({})", strsignal(WTERMSIG(status)))
                       : fmt::format("its process exited with status {}", WEXITSTATUS(status))};
  }

  int stop() {
    int status = 0;
    if (!alive()) return status;
    kill(pid_, SIGKILL);
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = -1;
    return status;
  }

  pid_t pid_ = -1;
  int socket_ = -1;
  std::deque<std::size_t> jobs_;
  Clock::time_point started_;
};

std::size_t usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

/// Round by round, so that the first jobs start first.
void deal(std::deque<std::size_t>& waiting, std::list<Child>& children) {
  for (std::size_t depth = 0; depth < kQueuedJobs; ++depth) {
    for (Child& child : children) {
      if (waiting.empty() || child.jobs().size() > depth) continue;
      child.give(waiting.front());
      waiting.pop_front();
    }
  }
}

void wait_for_any(const std::list<Child>& children) {
  constexpr int kTimeoutCheckMs = 100;
  std::vector<pollfd> sockets;
  for (const Child& child : children) {
    if (!child.jobs().empty()) sockets.push_back({child.socket(), POLLIN, 0});
  }
  poll(sockets.data(), sockets.size(), kTimeoutCheckMs);
}

}  // namespace

void run_in_processes(std::size_t count, std::chrono::milliseconds limit, const Job& job,
                      const std::function<bool(std::size_t, const JobResult&)>& finished) {
  const std::vector<std::size_t> all = indices(count);
  std::deque<std::size_t> waiting(all.begin(), all.end());
  std::list<Child> children;
  for (std::size_t left = count; left > 0;) {
    while (children.size() < std::min(usable_cores(), left)) children.emplace_back(job);
    deal(waiting, children);
    wait_for_any(children);
    for (Child& child : children) {
      const auto ended = child.take(limit);
      if (!ended) continue;
      --left;
      if (!finished(ended->first, ended->second)) return;
      if (!child.alive()) waiting.insert(waiting.begin(), child.jobs().begin(), child.jobs().end());
    }
    children.remove_if([](const Child& child) { return !child.alive(); });
  }
}

}  // namespace wavetune::detail
