#include "store/cache_lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/fingerprint.hpp"
#include "store/files.hpp"

namespace wavetune::detail {

// Each name is one byte of one empty file, so locks leave nothing to clean up.
CacheLock::CacheLock(std::string_view name, const std::function<void()>& waiting) {
  const std::string digits = Fingerprint().add(name).text();
  offset_ = std::stol(digits.substr(digits.size() - 15), nullptr, 16);
  std::error_code ignored;
  std::filesystem::create_directories(cache_folder(), ignored);
  descriptor_ = open((cache_folder() / "locks").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  try {
    while (descriptor_ >= 0 && !set(F_WRLCK) && (errno == EAGAIN || errno == EACCES)) {
      waited_ = true;
      if (waiting) waiting();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

CacheLock::~CacheLock() {
  if (descriptor_ < 0) return;
  set(F_UNLCK);  // Closing is not enough if a forked child has the file too.
  close(descriptor_);
}

bool CacheLock::set(short type) const {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = offset_;
  range.l_len = 1;
  return fcntl(descriptor_, F_OFD_SETLK, &range) == 0;
}

}  // namespace wavetune::detail
