// Owners of a GPU's streams and events, and a guard for the choice of the current device.
#pragma once

#include <memory>
#include <rondo/core/error.hpp>
#include <rondo/device/gpu/runtime.hpp>
#include <rondo/os/thread.hpp>

namespace rondo::detail::gpu {

// Makes a device the thread's current one for a while. Selecting a device may give the process a context there, of some
// hundred MiB, so the library's own threads do not switch back to a device that they have never used.
class device_guard {
 public:
  device_guard(const runtime& rt, int device) : rt_{rt}, previous_{rt.current_device()}, changed_{device != previous_} {
    if (changed_ && !rt.set_device(device)) fail(errc::device, "cannot select GPU ", device);
  }
  device_guard(const device_guard&) = delete;
  device_guard& operator=(const device_guard&) = delete;
  ~device_guard() {
    if (changed_ && !os::thread::is_rondo_thread) std::ignore = rt_.set_device(previous_);
  }

 private:
  const runtime& rt_;
  int previous_;
  bool changed_;
};

struct stream_deleter {
  const runtime* rt;
  void operator()(stream_handle stream) const { rt->destroy_stream(stream); }
};

struct event_deleter {
  const runtime* rt;
  void operator()(event_handle event) const { rt->destroy_event(event); }
};

using owned_stream = std::unique_ptr<void, stream_deleter>;
using owned_event = std::unique_ptr<void, event_deleter>;

}  // namespace rondo::detail::gpu
