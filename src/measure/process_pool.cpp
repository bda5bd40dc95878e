#include "measure/process_pool.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

using Ending = JobResult::Ending;
using Json = nlohmann::json;
using Counter = std::atomic<std::size_t>;

constexpr int kMostChildren = 32;

std::size_t most_children() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::min(cores, kMostChildren);
}

/// Children take their next job from it, so that none waits while the parent handles a result.
std::shared_ptr<Counter> counter_shared_with_children() {
  void* memory =
      mmap(nullptr, sizeof(Counter), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {new (memory) Counter(0), [](Counter* counter) { munmap(counter, sizeof(Counter)); }};
}

/// This process dies of SIGALRM after so long. Zero cancels that.
void die_after(std::chrono::milliseconds limit) {
  std::signal(SIGALRM, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const itimerval timer{{}, {limit.count() / 1000, limit.count() % 1000 * 1000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

struct Child {
  Child(std::size_t first_job, const ChildProcess::Main& main, const ProcessHooks& hooks)
      : job(first_job), process(main, hooks) {}

  /// Waits for the result of `job`, which then becomes the next one.
  JobResult receive(std::chrono::milliseconds limit) {
    if (const std::optional<Json> reply = process.channel().receive()) {
      const Json::binary_t& bytes = reply->at(1).get_binary();
      job = reply->at(2);
      return {reply->at(0), {bytes.begin(), bytes.end()}};
    }
    std::string how = process.stop();
    if (process.fatal_signal() != SIGALRM) return {Ending::crashed, std::move(how)};
    return {Ending::timed_out,
            fmt::format("stopped after {:g} s", static_cast<double>(limit.count()) / 1000)};
  }

  std::size_t job;
  ChildProcess process;
};

/// Those that have a result, or have died.
std::vector<Child*> wait_for_any(std::list<Child>& children, int most_ms) {
  std::vector<pollfd> sockets;
  for (const Child& child : children)
    sockets.push_back({child.process.channel().socket, POLLIN, 0});
  poll(sockets.data(), sockets.size(), most_ms);
  std::vector<Child*> ready;
  for (auto socket = sockets.begin(); Child& child : children) {
    if ((socket++)->revents != 0) ready.push_back(&child);
  }
  return ready;
}

}  // namespace

Failure compile_failure(const JobResult& result) {
  using enum Failure::Kind;
  if (result.ending == Ending::returned) return {};
  const Failure::Kind lost = result.ending == Ending::crashed ? compiler_crash : compiler_hang;
  return {result.ending == Ending::threw ? compile_error : lost,
          "does not compile: " + result.bytes};
}

void run_in_processes(std::size_t count, std::chrono::milliseconds limit,
                      const std::function<std::string(std::size_t)>& job,
                      const std::function<bool(std::size_t, const JobResult&)>& finished,
                      const ProcessHooks& hooks) {
  const std::shared_ptr<Counter> next = counter_shared_with_children();
  // Set aside for the next child, until one can be had.
  std::optional<std::size_t> first;
  const auto work = [&](const Channel& channel) {
    for (std::size_t index = *first; index < count;) {
      JobResult result;
      die_after(limit);
      try {
        result.bytes = job(index);
      } catch (const std::exception& error) {
        result = {Ending::threw, error.what()};
      }
      die_after({});
      index = (*next)++;
      channel.send(
          {result.ending, Json::binary({result.bytes.begin(), result.bytes.end()}), index});
    }
  };

  std::list<Child> children;
  for (bool going = true; going && (first || *next < count || !children.empty());) {
    // One at a time: a fork is dear in a large process, and quick jobs need few.
    if (!first && children.size() < most_children()) first = (*next)++;
    if (first >= count) first.reset();
    int wait_ms = children.empty() || first ? 0 : 100;
    try {
      if (first) children.emplace_back(*first, work, hooks);
      first.reset();
    } catch (const Error& error) {
      // Fewer children will do. With none, the job fails as if it had thrown this.
      if (children.empty())
        going = finished(*std::exchange(first, {}), {Ending::threw, error.what()});
      wait_ms = children.empty() ? 0 : 100;
    }
    for (Child* child : wait_for_any(children, wait_ms)) {
      const std::size_t ended = child->job;
      going = going && finished(ended, child->receive(limit));
    }
    hooks.on_signal();
    children.remove_if(
        [&](const Child& child) { return !child.process.alive() || child.job >= count; });
  }
  // All are killed before any is waited for, so that they exit side by side.
  for (const Child& child : children) child.process.kill();
}

}  // namespace wavetune::detail
