// A forked child, and messages to and from it.
#pragma once

#include <unistd.h>

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace wavetune::detail {

/// What an interpreter that hosts this library has to do itself.
struct ProcessHooks {
  std::function<pid_t()> fork = ::fork;
  /// Called when a signal may have come during a wait for a child. It may throw.
  std::function<void()> on_signal = [] {};
};

/// One end of a connection, whose socket it does not own. Messages are JSON values in their binary
/// form, CBOR, which can also hold infinity and raw bytes.
struct Channel {
  int socket = -1;
  std::function<void()> on_signal = [] {};

  /// If the other end is gone, the next `receive` finds out.
  void send(const nlohmann::json& message) const;
  /// Waits. Nothing once the other end is gone.
  [[nodiscard]] std::optional<nlohmann::json> receive() const;
};

/// Outlives neither this object nor the thread that made it, however that ends.
class ChildProcess {
 public:
  /// Runs in the child, on a copy of this process's memory.
  using Main = std::function<void(const Channel&)>;

  explicit ChildProcess(const Main& main, const ProcessHooks& hooks = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] const Channel& channel() const { return channel_; }
  [[nodiscard]] bool alive() const { return pid_ > 0; }

  /// Kills it and the programs that it started, without waiting.
  void kill() const;
  /// Kills it if need be, and says how it ended: "its process died (Segmentation fault)".
  std::string stop();
  /// After `stop`: the signal that ended it, or 0.
  [[nodiscard]] int fatal_signal() const { return fatal_signal_; }

 private:
  pid_t pid_ = -1;
  int fatal_signal_ = 0;
  Channel channel_;
};

}  // namespace wavetune::detail
