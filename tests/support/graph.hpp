// Capturing and launching a graph, which the library leaves to its users.
#pragma once

#include <functional>
#include <rondo/device/gpu/vendor.hpp>

namespace test {

#if defined(__HIP__) || defined(__CUDACC__)

#if defined(__HIP__)
#define GRAPH_API(name) hip##name
#else
#define GRAPH_API(name) cuda##name
#endif

class graph {
  using vendor = rondo::detail::gpu::vendor_of<rondo::device::gpu>;

 public:
  graph(vendor::stream stream, const std::function<void()>& calls) {
    vendor::check(GRAPH_API(StreamBeginCapture)(stream, GRAPH_API(StreamCaptureModeThreadLocal)), "begin a capture");
    calls();
    vendor::check(GRAPH_API(StreamEndCapture)(stream, &captured_), "end a capture");
  }
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph() {
    if (ready_ != nullptr) vendor::worked(GRAPH_API(GraphExecDestroy)(ready_));
    vendor::worked(GRAPH_API(GraphDestroy)(captured_));
  }

  // It may allocate, so ranks that are threads do it before any of them launches.
  void prepare() { vendor::check(GRAPH_API(GraphInstantiateWithFlags)(&ready_, captured_, 0), "instantiate a graph"); }
  void launch(vendor::stream stream) const { vendor::check(GRAPH_API(GraphLaunch)(ready_, stream), "launch a graph"); }

 private:
  GRAPH_API(Graph_t) captured_ {};
  GRAPH_API(GraphExec_t) ready_ {};
};

#else

class graph {
 public:
  graph(emulator::stream* stream, const std::function<void()>& calls) : captured_{emulator::capture(stream, calls)} {}

  [[nodiscard]] const std::shared_ptr<emulator::graph>& captured() const { return captured_; }
  void prepare() { ready_ = captured_; }
  void launch(emulator::stream* stream) const { emulator::replay(ready_, stream); }

 private:
  std::shared_ptr<emulator::graph> captured_, ready_;
};

#endif

}  // namespace test
