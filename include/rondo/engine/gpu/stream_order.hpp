// Keeps a communicator's calls in the order issued, on whatever streams they are, and after the default stream's work.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <vector>

namespace rondo::detail::gpu {

template <class V>
class stream_order {
 public:
  using stream = typename V::stream;

  explicit stream_order(const kernel_monitor& monitor_of_kernels) : monitor_{monitor_of_kernels} {}

  // The thread's default stream, which now ends after the legacy one's work so far too. It must not be in a capture.
  [[nodiscard]] stream join_default_streams() const {
    V::record(default_stream_.get(), V::default_stream());
    return V::default_stream();
  }

  void follow_default_streams(stream to) const {
    std::ignore = join_default_streams();
    if (!V::try_wait(to, default_stream_.get())) fail(errc::device, "cannot wait for the default stream");
  }

  // Makes `to` wait for the calls so far. False if the runtime refuses, and then only the host can wait for them.
  [[nodiscard]] bool follow_earlier_calls(stream to) const {
    return monitor_.idle() || V::try_wait(to, last_call_.get());
  }

  // After a call's last launch.
  void mark(stream to) const { V::record(last_call_.get(), to); }

  // A captured call is ordered by edges of the graph. An event would do as much, but one runtime takes each wait for a
  // fork, and recurses without end once a forked stream has waited for itself or for one that waited for it.
  void in_capture(stream to, std::uint64_t capture, auto launches) {
    if (capture == capture_ && to != captured_on_ && !last_nodes_.empty()) V::add_capture_dependencies(to, last_nodes_);
    launches();
    last_nodes_ = V::capture_dependencies(to);
    capture_ = capture;
    captured_on_ = to;
  }

 private:
  const kernel_monitor& monitor_;
  owned_event<V> default_stream_{V::make_event()}, last_call_{V::make_event()};

  // Of the last captured call.
  std::uint64_t capture_ = 0;
  stream captured_on_{};
  std::vector<typename V::graph_node> last_nodes_;
};

}  // namespace rondo::detail::gpu
