#include "cuda/graph.hpp"

#include "cuda/driver.hpp"

namespace wavetune::detail {

CaptureStream::CaptureStream() {
  constexpr unsigned kApartFromTheDefaultStream = 1;
  Stream stream = nullptr;
  check(driver().create_stream(&stream, kApartFromTheDefaultStream), "creating a stream");
  stream_.reset(stream, driver().destroy_stream);
}

Graph::Graph(const CaptureStream& stream, const std::function<void(Stream)>& work) {
  // A library may allocate while it is captured.
  constexpr int kRelaxed = 2;
  const Driver& api = driver();
  void* graph = nullptr;
  check(api.begin_capture(stream.get(), kRelaxed), "capturing a graph");
  try {
    work(stream.get());
  } catch (...) {
    if (api.end_capture(stream.get(), &graph) == 0) api.destroy_graph(graph);
    throw;
  }
  check(api.end_capture(stream.get(), &graph), "capturing a graph");
  void* instance = nullptr;
  const int result = api.instantiate(&instance, graph, 0);
  api.destroy_graph(graph);
  check(result, "preparing a graph");
  instance_.reset(instance, api.destroy_instance);
  // Otherwise its first launch could begin before the host has sent all of it.
  check(api.upload_instance(instance, nullptr), "preparing a graph");
}

void Graph::launch() const {
  check(driver().launch_instance(instance_.get(), nullptr), "launching a graph");
}

}  // namespace wavetune::detail
