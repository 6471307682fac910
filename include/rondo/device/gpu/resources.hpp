// Owners for a GPU's streams and events, and for the choice of the current device.
#pragma once

#include <memory>
#include <rondo/core/error.hpp>
#include <rondo/device/gpu/vendor.hpp>
#include <rondo/os/thread.hpp>
#include <type_traits>

namespace rondo::detail::gpu {

// Makes a device the thread's current one for a while. Selecting a device may give the process a context there, of some
// hundred MiB, so the library's own threads do not go back.
template <class V>
class device_guard {
 public:
  explicit device_guard(int device) : before_{V::current()}, changed_{device != before_} {
    if (changed_ && !V::select(device)) fail(errc::device, "cannot select GPU ", device);
  }
  device_guard(const device_guard&) = delete;
  device_guard& operator=(const device_guard&) = delete;
  ~device_guard() {
    if (changed_ && !os::thread::is_rondo_thread) V::select(before_);
  }

 private:
  int before_;
  bool changed_;
};

template <class V>
struct destroyer {
  void operator()(auto handle) const { V::destroy(handle); }
};

template <class V>
using owned_stream = std::unique_ptr<std::remove_pointer_t<typename V::stream>, destroyer<V>>;
template <class V>
using owned_event = std::unique_ptr<std::remove_pointer_t<typename V::event>, destroyer<V>>;

}  // namespace rondo::detail::gpu
