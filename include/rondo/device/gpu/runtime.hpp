// A vendor's GPU runtime and rondo's kernels, with the vendor's types erased. The engine uses GPUs only through this
// interface, so an ordinary compiler builds it, once for all vendors. vendor_runtime.hpp has the implementation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <rondo/core/error.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/gpu/work_fifo.hpp>
#include <vector>

namespace rondo::detail::gpu {

using stream_handle = void*;
using event_handle = void*;
using graph_node_handle = const void*;

// The runtime's handle of a kernel whose one parameter is an `Args`.
template <class Args>
struct kernel {
  const void* handle;
};

struct grid {
  unsigned blocks, threads;
};

// The kernels of one operator on one element type.
struct reduce_kernels {
  kernel<fold_args> fold, ragged_fold;
  kernel<one_shot_args> one_shot;
  kernel<two_shot_args> two_shot;
  kernel<work_args> work;
};

// The kernels that depend on no operator.
struct common_kernels {
  kernel<batch_copy_args> batch_copy;
  kernel<signal_args> signal;
  kernel<graph_lock_args> graph_lock;
  const reduce_kernels& bytes;  // for calls that only move data
};

// What a reducer's `callable` points to when the buffers are on a GPU.
struct device_reducer {
  const reduce_kernels& kernels;
  std::size_t size, partial_size;  // of one element
  bool divides;                    // the operator is avg

  static const device_reducer& of(const reducer& op) { return *static_cast<const device_reducer*>(op.callable); }
};

[[noreturn]] inline void refuse_host_fold(const fold_task& /*task*/, const void* /*callable*/) {
  fail(errc::device, "a reduction of GPU memory has reached the processor");
}

// Each function works on the calling thread's current device, and throws `errc::device` if the runtime refuses. None
// disturbs a user's graph capture or the user's pending error. An instance has no state, and lives as long as the
// process.
class runtime {
 public:
  // Devices.
  [[nodiscard]] virtual const char* name() const = 0;
  [[nodiscard]] virtual int device_count() const noexcept = 0;
  [[nodiscard]] virtual const char* why_no_device() const noexcept = 0;
  [[nodiscard]] virtual int current_device() const = 0;
  [[nodiscard]] virtual bool set_device(int device) const noexcept = 0;
  [[nodiscard]] virtual device_properties properties_of(int device) const = 0;

  // Other GPUs of the host. `device_at` finds nothing if the GPU at that PCI address is hidden from this process.
  [[nodiscard]] virtual std::optional<int> device_at(const char* bus) const = 0;
  [[nodiscard]] virtual bool may_try_hidden_peers() const = 0;
  [[nodiscard]] virtual bool can_access(int peer) const = 0;
  [[nodiscard]] virtual bool has_direct_link(int peer) const = 0;  // NVLink or xGMI
  virtual void enable_access(int peer) const = 0;

  // Memory. Allocating and freeing can wait for all running kernels, so the engine goes through `memory_pool`.
  [[nodiscard]] virtual transport::residence::memory memory_type() const = 0;
  [[nodiscard]] virtual std::byte* allocate(memory_kind kind, std::size_t bytes) const = 0;
  virtual void release(memory_kind kind, std::byte* address) const noexcept = 0;
  [[nodiscard]] virtual int device_of(const void* address) const = 0;  // or `on_the_host`, or `on_any_device`
  [[nodiscard]] virtual ipc_handle export_memory(std::byte* address) const = 0;
  [[nodiscard]] virtual std::byte* import_memory(const ipc_handle& handle) const = 0;
  virtual void close_import(std::byte* address) const noexcept = 0;

  // Streams. `default_stream` is the calling thread's own. `finished` never blocks, and throws if the GPU has faulted.
  [[nodiscard]] virtual stream_handle make_stream(bool high_priority) const = 0;
  virtual void destroy_stream(stream_handle stream) const noexcept = 0;
  [[nodiscard]] virtual stream_handle default_stream() const = 0;
  virtual void synchronize(stream_handle stream) const = 0;
  [[nodiscard]] virtual bool finished(stream_handle stream) const = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes, stream_handle stream) const = 0;
  virtual void clear(void* address, std::size_t bytes, stream_handle stream) const = 0;

  // Events. `try_wait` makes a stream wait for one, and returns false if a capture forbids that.
  [[nodiscard]] virtual event_handle make_event() const = 0;
  virtual void destroy_event(event_handle event) const noexcept = 0;
  virtual void record(event_handle event, stream_handle stream) const = 0;
  [[nodiscard]] virtual bool try_wait(stream_handle stream, event_handle event) const = 0;

  // Graph capture. The id is zero unless the stream is being captured. Its dependencies are the nodes that its next
  // work will follow.
  [[nodiscard]] virtual std::uint64_t capture_id(stream_handle stream) const = 0;
  [[nodiscard]] virtual std::vector<graph_node_handle> capture_dependencies(stream_handle stream) const = 0;
  virtual void add_capture_dependencies(stream_handle stream, const std::vector<graph_node_handle>& nodes) const = 0;

  // Kernels. A runtime loads a kernel at its first launch, and may wait for all running kernels to do so. Those may be
  // waiting for that very launch, so each communicator calls `load_kernels` when it starts.
  virtual void load_kernels() const = 0;
  [[nodiscard]] virtual const common_kernels& kernels() const = 0;

  template <class Args>
  void launch(kernel<Args> function, grid size, stream_handle stream, Args args) const {
    launch_erased(function.handle, size, stream, &args, false);
  }

  // For a kernel that writes to peers or to the host, whose fences should not wait for the user's kernels.
  template <class Args>
  void launch_remote(kernel<Args> function, grid size, stream_handle stream, Args args) const {
    launch_erased(function.handle, size, stream, &args, true);
  }

 protected:
  ~runtime() = default;

 private:
  virtual void launch_erased(const void* function, grid size, stream_handle stream, void* args, bool remote) const = 0;
};

}  // namespace rondo::detail::gpu
