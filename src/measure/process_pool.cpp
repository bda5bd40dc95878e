#include "measure/process_pool.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "measure/child_process.hpp"

namespace wavetune::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Ending = JobResult::Ending;
using Job = std::function<std::string(std::size_t)>;

/// Jobs handed to a child ahead of time keep it busy while the caller handles results.
constexpr std::size_t kQueuedJobs = 3;

void serve(const Channel& channel, const Job& job) {
  while (std::optional<Message> request = channel.receive()) {
    try {
      channel.send(Message::of(Ending::returned, job(request->take<std::size_t>())));
    } catch (const std::exception& error) {
      channel.send(Message::of(Ending::threw, std::string(error.what())));
    }
  }
}

class Child {
 public:
  explicit Child(const Job& job) : process_([&](const Channel& channel) { serve(channel, job); }) {}

  [[nodiscard]] int socket() const { return process_.channel().socket(); }
  [[nodiscard]] bool alive() const { return process_.alive(); }
  /// The first is running.
  [[nodiscard]] const std::deque<std::size_t>& jobs() const { return jobs_; }

  void give(std::size_t job) {
    if (jobs_.empty()) started_ = Clock::now();
    jobs_.push_back(job);
    process_.channel().send(Message::of(job));
  }

  /// The running job's result, if it has ended one way or another.
  std::optional<std::pair<std::size_t, JobResult>> take(std::chrono::milliseconds limit) {
    if (jobs_.empty()) return std::nullopt;
    JobResult result;
    if (pollfd readable{socket(), POLLIN, 0}; poll(&readable, 1, 0) > 0) {
      result = receive();
    } else if (Clock::now() - started_ > limit) {
      process_.stop();
      result.ending = Ending::timed_out;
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
    std::optional<Message> reply = process_.channel().receive();
    if (!reply) return {Ending::crashed, process_.stop()};
    return {reply->take<Ending>(), reply->take<std::string>()};
  }

  ChildProcess process_;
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

Failure compile_failure(const JobResult& result) {
  using enum Failure::Kind;
  if (result.ending == Ending::returned) return {};
  const Failure::Kind lost = result.ending == Ending::crashed ? compiler_crash : compiler_hang;
  return {result.ending == Ending::threw ? compile_error : lost,
          "does not compile: " + result.bytes};
}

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
