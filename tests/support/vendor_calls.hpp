// The vendor's calls that the library leaves to its users: capturing and launching graphs, and the default stream. The
// emulator answers to CUDA's names under either vendor's rules.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "../../bench/gpu_vendor.hpp"

#if defined(__HIP__)
#define GPU_API(name) hip##name
#else
#define GPU_API(name) cuda##name
#endif

#if !defined(__HIP__) && !defined(__CUDACC__)
#define ON_THE_EMULATOR
#endif

namespace test {

using bench::owned_event;
using bench::owned_stream;
using bench::vendor;
using gpu_stream = rondo::device::gpu::stream;

class graph {
 public:
  graph(gpu_stream stream, const std::function<void()>& calls,
        GPU_API(StreamCaptureMode) mode = GPU_API(StreamCaptureModeThreadLocal))
      : stream_{stream} {
    vendor::check(GPU_API(StreamBeginCapture)(stream, mode), "begin a capture");
    try {
      calls();
    } catch (...) {
      if (GPU_API(StreamEndCapture)(stream, &captured_) == GPU_API(Success))
        std::ignore = GPU_API(GraphDestroy)(captured_);
      throw;
    }
    vendor::check(GPU_API(StreamEndCapture)(stream, &captured_), "end a capture");
  }
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph() {
    if (ready_ != nullptr) std::ignore = GPU_API(GraphExecDestroy)(ready_);
    std::ignore = GPU_API(GraphDestroy)(captured_);
  }

  // It may allocate, so ranks that are threads do it before any of them launches.
  void prepare() {
    vendor::check(GPU_API(GraphInstantiateWithFlags)(&ready_, captured_, 0), "instantiate a graph");
#if !defined(__HIP__)
    vendor::check(cudaGraphUpload(ready_, stream_), "upload a graph");
#endif
    vendor::synchronize(stream_);
  }

  void launch(gpu_stream stream) const { vendor::check(GPU_API(GraphLaunch)(ready_, stream), "launch a graph"); }

  [[nodiscard]] GPU_API(Graph_t) captured() const { return captured_; }

 private:
  gpu_stream stream_;
  GPU_API(Graph_t) captured_ {};
  GPU_API(GraphExec_t) ready_ {};
};

// In a capture, this forks `to` from `from`, or joins it.
inline void make_wait(gpu_stream to, gpu_stream from) {
  const owned_event event{vendor::make_event()};
  vendor::record(event.get(), from);
  vendor::check(GPU_API(StreamWaitEvent)(to, event.get(), 0), "make a stream wait");
}

// One that waits for the legacy default stream, as most users' streams do.
inline owned_stream make_blocking_stream() {
  gpu_stream created{};
  vendor::check(GPU_API(StreamCreate)(&created), "create a stream");
  return owned_stream{created};
}

// Keeps a stream busy for far longer than a call takes to start.
inline void delay(gpu_stream stream) {
  const auto sleep = [](gpu_stream /*stream*/, GPU_API(Error_t) /*result*/, void* /*context*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  };
  vendor::check(GPU_API(StreamAddCallback)(stream, sleep, nullptr, 0), "add a callback");
}

}  // namespace test
