// Keeps a communicator's collectives in the order in which they were issued, whatever streams they are on, and orders
// calls that name no stream after the default stream's work.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <vector>

namespace rondo::detail::gpu {

class stream_order {
 public:
  stream_order(const runtime& rt, const kernel_monitor& monitor) : rt_{rt}, monitor_{monitor} {}

  // Returns the thread's own default stream, after making it wait for the legacy default stream's work so far. It must
  // not be in a capture.
  [[nodiscard]] stream_handle join_default_streams() const {
    rt_.record(default_stream_event_.get(), rt_.default_stream());
    return rt_.default_stream();
  }

  // Makes `stream` wait for the work so far on both default streams.
  void follow_default_streams(stream_handle stream) const {
    std::ignore = join_default_streams();
    if (!rt_.try_wait(stream, default_stream_event_.get())) fail(errc::device, "cannot wait for the default stream");
  }

  // Returns the value that `host_flags::default_stream` will reach once the work so far on both has ended.
  std::uint64_t signal_after_default_streams() {
    follow_default_streams(signal_stream_.get());
    rt_.launch(rt_.kernels().signal, {1, 1}, signal_stream_.get(),
               signal_args{&monitor_.flags()->default_stream, signals_ + 1});
    return ++signals_;
  }
  [[nodiscard]] bool has_pending_signal() const { return load_flag(monitor_.flags()->default_stream) < signals_; }

  // Makes `stream` wait for the communicator's calls so far. If the runtime refuses, it returns false, and then only
  // the host can wait for them.
  [[nodiscard]] bool follow_earlier_calls(stream_handle stream) const {
    return monitor_.idle() || rt_.try_wait(stream, last_call_event_.get());
  }

  // Goes after a call's last launch.
  void record_call(stream_handle stream) const { rt_.record(last_call_event_.get(), stream); }

  // These two go around the launches of a captured call, and order it after the capture's earlier calls by edges of the
  // graph. An event would do as much, but one runtime takes each wait for a fork, and recurses without end once a
  // forked stream has waited for itself or for a stream that waited for it.
  void follow_captured_calls(stream_handle stream, std::uint64_t capture_id) const {
    if (capture_id == capture_id_ && stream != capture_stream_ && !last_nodes_.empty())
      rt_.add_capture_dependencies(stream, last_nodes_);
  }
  void record_captured_call(stream_handle stream, std::uint64_t capture_id) {
    last_nodes_ = rt_.capture_dependencies(stream);
    capture_id_ = capture_id;
    capture_stream_ = stream;
  }

 private:
  const runtime& rt_;
  const kernel_monitor& monitor_;
  owned_event default_stream_event_{rt_.make_event(), {&rt_}}, last_call_event_{rt_.make_event(), {&rt_}};
  owned_stream signal_stream_{rt_.make_stream(true), {&rt_}};
  std::uint64_t signals_ = 0;

  // Of the last captured call.
  std::uint64_t capture_id_ = 0;
  stream_handle capture_stream_ = nullptr;
  std::vector<graph_node_handle> last_nodes_;
};

}  // namespace rondo::detail::gpu
