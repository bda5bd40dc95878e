// One process at a time for a piece of work on the cache folder.
#pragma once

#include <functional>
#include <string_view>

namespace wavetune::detail {

/// Excludes other processes and threads. The system frees it when its holder dies. Where the folder
/// cannot hold a lock, as when it is read-only, nothing is excluded.
class CacheLock {
 public:
  /// Waits for the lock, calling `waiting` now and then, which may throw.
  explicit CacheLock(std::string_view name, const std::function<void()>& waiting = {});
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

  /// Whether another held it first.
  [[nodiscard]] bool waited() const { return waited_; }

 private:
  bool set(short type) const;

  int descriptor_ = -1;
  long offset_ = 0;
  bool waited_ = false;
};

}  // namespace wavetune::detail
