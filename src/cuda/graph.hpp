// Work that is captured once, and then started as a whole.
#pragma once

#include <functional>
#include <memory>

#include "wavetune/program.hpp"

namespace wavetune::detail {

/// A stream to capture on. Nothing ever runs on it.
class CaptureStream {
 public:
  CaptureStream();
  [[nodiscard]] Stream get() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

class Graph {
 public:
  /// Holds what `work` starts on the stream that it is given.
  Graph(const CaptureStream& stream, const std::function<void(Stream)>& work);

  /// On the default stream.
  void launch() const;

 private:
  std::shared_ptr<void> instance_;
};

}  // namespace wavetune::detail
