#include "cli/progress_bar.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/log.hpp"

namespace wavetune::cli {

ProgressBar::ProgressBar() : terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (terminal_ && drawn_) detail::log_text("\r\033[K");
}

void ProgressBar::show(const Progress& progress) {
  constexpr std::size_t kWidth = 30;
  const auto pause = std::chrono::milliseconds(terminal_ ? 100 : drawn_ ? 10'000 : 1000);
  if (Clock::now() - last_ < pause) return;
  last_ = Clock::now();
  drawn_ = true;

  const double done = std::clamp(progress.done, 0.0, 1.0);
  const auto seconds = static_cast<long>(std::ceil(progress.seconds_left));
  detail::log_text(fmt::format("{}{:9} [{:{}}] {:3.0f}%  {}:{:02} left{}", terminal_ ? "\r" : "",
                               progress.stage, std::string(std::lround(done * kWidth), '#'), kWidth,
                               done * 100, seconds / 60, seconds % 60,
                               terminal_ ? "\033[K" : "\n"));
}

void ProgressBar::show(std::string_view stage, std::size_t done, std::size_t total) {
  if (done == 0) return;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  show({stage, share,
        std::chrono::duration<double>(Clock::now() - start_).count() * (1 / share - 1)});
}

}  // namespace wavetune::cli
