#include "measure/process_pool.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <deque>
#include <list>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Ending = JobResult::Ending;
using Json = nlohmann::json;
using Job = std::function<std::string(std::size_t)>;

/// Jobs handed to a child ahead of time keep it busy while the caller handles results.
constexpr std::size_t kQueuedJobs = 3;
constexpr std::size_t kMostChildren = 32;

void serve(const Channel& channel, const Job& job) {
  while (const std::optional<Json> request = channel.receive()) {
    JobResult result;
    try {
      result.bytes = job(*request);
    } catch (const std::exception& error) {
      result = {Ending::threw, error.what()};
    }
    channel.send({result.ending, Json::binary({result.bytes.begin(), result.bytes.end()})});
  }
}

class Child {
 public:
  Child(const Job& job, const ProcessHooks& hooks)
      : process_([&](const Channel& channel) { serve(channel, job); }, hooks) {}

  void kill() const { process_.kill(); }
  [[nodiscard]] int socket() const { return process_.channel().socket; }
  [[nodiscard]] bool alive() const { return process_.alive(); }
  /// The first is running.
  [[nodiscard]] const std::deque<std::size_t>& jobs() const { return jobs_; }

  void give(std::size_t job) {
    if (jobs_.empty()) started_ = Clock::now();
    jobs_.push_back(job);
    process_.channel().send(job);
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
    const std::optional<Json> reply = process_.channel().receive();
    if (!reply) return {Ending::crashed, process_.stop()};
    const Json::binary_t& bytes = reply->at(1).get_binary();
    return {reply->at(0), {bytes.begin(), bytes.end()}};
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
void deal(std::deque<std::size_t>& waiting, std::list<Child>& children, std::size_t rounds) {
  for (std::size_t depth = 0; depth < rounds; ++depth) {
    for (Child& child : children) {
      // The last jobs go to whichever child is idle first, so that all end at about one time.
      const std::size_t kept_back = depth == 0 ? 0 : 2 * children.size();
      if (waiting.size() <= kept_back || child.jobs().size() > depth) continue;
      child.give(waiting.front());
      waiting.pop_front();
    }
  }
}

void wait_for_any(const std::list<Child>& children, int most_ms) {
  std::vector<pollfd> sockets;
  for (const Child& child : children) {
    if (!child.jobs().empty()) sockets.push_back({child.socket(), POLLIN, 0});
  }
  poll(sockets.data(), sockets.size(), most_ms);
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
                      const std::function<bool(std::size_t, const JobResult&)>& finished,
                      const ProcessHooks& hooks) {
  const std::vector<std::size_t> all = indices(count);
  std::deque<std::size_t> waiting(all.begin(), all.end());
  std::list<Child> children;
  for (std::size_t left = count; left > 0;) {
    // One at a time: a fork is dear in a large process, and quick jobs need few.
    bool grows = !waiting.empty() && children.size() < std::min(usable_cores(), kMostChildren);
    try {
      if (grows) children.emplace_back(job, hooks);
    } catch (const Error& error) {
      // Fewer children will do. With none, the next job fails as if it had thrown this.
      grows = children.empty();
      if (grows) left = finished(waiting.front(), {Ending::threw, error.what()}) ? left - 1 : 0;
      if (grows) waiting.pop_front();
    }
    deal(waiting, children, grows ? 1 : kQueuedJobs);
    wait_for_any(children, grows ? 0 : 100);
    hooks.on_signal();
    for (Child& child : children) {
      while (const auto ended = left > 0 && child.alive() ? child.take(limit) : std::nullopt) {
        left = finished(ended->first, ended->second) ? left - 1 : 0;
      }
      if (!child.alive()) waiting.insert(waiting.begin(), child.jobs().begin(), child.jobs().end());
    }
    children.remove_if([](const Child& child) { return !child.alive(); });
  }
  // All are killed before any is waited for, so that they exit side by side.
  for (const Child& child : children) child.kill();
}

}  // namespace wavetune::detail
