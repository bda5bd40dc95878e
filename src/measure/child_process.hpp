// A forked child, and messages to and from it.
#pragma once

#include <sys/types.h>

#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wavetune::detail {

/// Values, read in the order in which they were put. Both ends are the same program, so plain
/// values cross as their bytes.
class Message {
 public:
  template <typename... Values>
  static Message of(const Values&... values) {
    Message message;
    (message.put(values), ...);
    return message;
  }

  template <typename Value>
  Value take() {
    Value value{};
    if constexpr (std::is_trivially_copyable_v<Value>) {
      read(&value, sizeof value);
    } else {
      value.resize(take<std::size_t>());
      read(value.data(), std::span(value).size_bytes());
    }
    return value;
  }

 private:
  friend class Channel;

  /// A plain value, or a string or vector of them.
  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      put(value.size());
      bytes_.append(reinterpret_cast<const char*>(value.data()), std::span(value).size_bytes());
    }
  }

  void read(void* to, std::size_t count) {
    offset_ += bytes_.copy(static_cast<char*>(to), count, offset_);
  }

  std::string bytes_;
  std::size_t offset_ = 0;
};

/// One end of a connection. It does not own the socket.
class Channel {
 public:
  explicit Channel(int socket = -1) : socket_(socket) {}

  /// If the other end is gone, the next `receive` finds out.
  void send(const Message& message) const;
  /// Waits. Nothing once the other end is gone.
  [[nodiscard]] std::optional<Message> receive() const;
  [[nodiscard]] int socket() const { return socket_; }

 private:
  int socket_;
};

/// Outlives neither this object nor the thread that made it, however that ends.
class ChildProcess {
 public:
  /// `serve` runs in the child, on a copy of this process's memory.
  explicit ChildProcess(const std::function<void(const Channel&)>& serve);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] const Channel& channel() const { return channel_; }
  [[nodiscard]] bool alive() const { return pid_ > 0; }

  /// Kills it if need be, and says how it ended: "its process died (Segmentation fault)".
  std::string stop();

 private:
  pid_t pid_ = -1;
  Channel channel_;
};

}  // namespace wavetune::detail
