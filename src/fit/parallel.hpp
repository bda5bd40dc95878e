#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace wavetune::detail {

/// Calls body(0) to body(count - 1) on several threads, and passes on an exception from any.
template <typename Body>
void parallel_for(std::size_t count, const Body& body) {
  constexpr std::size_t kMostThreads = 16;
  const std::size_t threads =
      std::min({count, kMostThreads, std::size_t{std::thread::hardware_concurrency()}});
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t i = 0; (i = next++) < count;) body(i);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace wavetune::detail
