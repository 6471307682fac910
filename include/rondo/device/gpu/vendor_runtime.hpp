// The `runtime` interface for the vendor layer V, and the list of all kernels that the program has for it. This and
// the kernels are all that a GPU's compiler has to build.
#pragma once

#include <atomic>
#include <rondo/device/gpu/copy_kernels.hpp>
#include <rondo/device/gpu/peer_kernels.hpp>
#include <rondo/device/gpu/runtime.hpp>
#include <rondo/device/gpu/work_kernel.hpp>
#include <vector>

namespace rondo::detail::gpu {

template <class V, class Args>
kernel<Args> kernel_of(void (*function)(Args)) {
  return {V::handle_of(function)};
}

// The kernels of every rule that any file of the program uses. Each rule is added before `main` starts, so that a
// communicator can load them all before its first call.
template <class V>
class kernel_registry {
 public:
  template <class Rule>
  static const reduce_kernels& of() {
    static_cast<void>(&added_at_start<Rule>);
    static const entry own{{kernel_of<V>(fold_kernel<V, Rule>), kernel_of<V>(ragged_fold_kernel<V, Rule>),
                            kernel_of<V>(one_shot_kernel<V, Rule>), kernel_of<V>(two_shot_kernel<V, Rule>),
                            kernel_of<V>(work_kernel<V, Rule>)}};
    return own.kernels;
  }

  static void load_all() {
    for (const entry* e = head(); e != nullptr; e = e->next) {
      const reduce_kernels& k = e->kernels;
      for (const void* handle :
           {k.fold.handle, k.ragged_fold.handle, k.one_shot.handle, k.two_shot.handle, k.work.handle})
        V::preload(handle);
    }
  }

 private:
  struct entry {
    explicit entry(const reduce_kernels& set) noexcept : kernels{set}, next{head().load()} {
      while (!head().compare_exchange_weak(next, this)) {
      }
    }

    reduce_kernels kernels;
    const entry* next;
  };

  static std::atomic<const entry*>& head() {
    static std::atomic<const entry*> first = nullptr;
    return first;
  }

  template <class Rule>
  static inline const reduce_kernels* const added_at_start = &of<Rule>();
};

template <class V>
class vendor_runtime final : public runtime {
 public:
  static const runtime& get() {
    static const vendor_runtime instance{};
    return instance;
  }

  [[nodiscard]] const char* name() const override { return V::name; }
  [[nodiscard]] int device_count() const noexcept override { return V::count(); }
  [[nodiscard]] const char* why_no_device() const noexcept override { return V::why_no_device(); }
  [[nodiscard]] int current_device() const override { return V::current_device(); }
  [[nodiscard]] bool set_device(int device) const noexcept override { return V::set_device(device); }
  [[nodiscard]] device_properties properties_of(int device) const override { return V::properties_of(device); }

  [[nodiscard]] std::optional<int> device_at(const char* bus) const override { return V::device_at(bus); }
  [[nodiscard]] bool may_try_hidden_peers() const override { return V::may_try_hidden_peers(); }
  [[nodiscard]] bool can_access(int peer) const override { return V::can_access(peer); }
  [[nodiscard]] bool has_direct_link(int peer) const override { return V::has_direct_link(peer); }
  void enable_access(int peer) const override { V::enable_access(peer); }

  [[nodiscard]] transport::residence::memory memory_type() const override { return V::memory; }
  [[nodiscard]] std::byte* allocate(memory_kind kind, std::size_t bytes) const override {
    return V::allocate(kind, bytes);
  }
  void release(memory_kind kind, std::byte* address) const noexcept override { V::release(kind, address); }
  [[nodiscard]] int device_of(const void* address) const override { return V::device_of(address); }
  [[nodiscard]] ipc_handle export_memory(std::byte* address) const override { return V::export_memory(address); }
  [[nodiscard]] std::byte* import_memory(const ipc_handle& handle) const override { return V::import_memory(handle); }
  void close_import(std::byte* address) const noexcept override { V::close_import(address); }

  [[nodiscard]] stream_handle make_stream(bool high_priority) const override { return V::make_stream(high_priority); }
  void destroy_stream(stream_handle s) const noexcept override { V::destroy(as_stream(s)); }
  [[nodiscard]] stream_handle default_stream() const override { return V::default_stream(); }
  void synchronize(stream_handle s) const override { V::synchronize(as_stream(s)); }
  [[nodiscard]] bool finished(stream_handle s) const override { return V::finished(as_stream(s)); }
  void copy(void* to, const void* from, std::size_t bytes, stream_handle s) const override {
    V::copy(to, from, bytes, as_stream(s));
  }
  void clear(void* address, std::size_t bytes, stream_handle s) const override {
    V::clear(address, bytes, as_stream(s));
  }

  [[nodiscard]] event_handle make_event() const override { return V::make_event(); }
  void destroy_event(event_handle e) const noexcept override { V::destroy(as_event(e)); }
  void record(event_handle e, stream_handle s) const override { V::record(as_event(e), as_stream(s)); }
  [[nodiscard]] bool try_wait(stream_handle s, event_handle e) const override {
    return V::try_wait(as_stream(s), as_event(e));
  }

  [[nodiscard]] std::uint64_t capture_id(stream_handle s) const override { return V::capture_id(as_stream(s)); }
  [[nodiscard]] std::vector<graph_node_handle> capture_dependencies(stream_handle s) const override {
    const std::vector<typename V::graph_node> nodes = V::capture_dependencies(as_stream(s));
    return std::vector<graph_node_handle>(nodes.begin(), nodes.end());
  }
  void add_capture_dependencies(stream_handle s, const std::vector<graph_node_handle>& handles) const override {
    std::vector<typename V::graph_node> nodes;
    nodes.reserve(handles.size());
    for (const void* handle : handles) nodes.push_back(static_cast<typename V::graph_node>(const_cast<void*>(handle)));
    V::add_capture_dependencies(as_stream(s), std::move(nodes));
  }

  void load_kernels() const override {
    const common_kernels& k = kernels();
    for (const void* handle : {k.batch_copy.handle, k.signal.handle, k.graph_lock.handle}) V::preload(handle);
    kernel_registry<V>::load_all();
  }

  [[nodiscard]] const common_kernels& kernels() const override {
    static const common_kernels all{kernel_of<V>(batch_copy_kernel<V>), kernel_of<V>(signal_kernel<V>),
                                    kernel_of<V>(graph_lock_kernel<V>), kernel_registry<V>::template of<byte_rule>()};
    return all;
  }

 private:
  void launch_erased(const void* function, grid size, stream_handle s, void* args, bool remote) const override {
    if (remote) {
      V::launch_remote(function, size.blocks, size.threads, as_stream(s), args);
    } else {
      V::launch(function, size.blocks, size.threads, as_stream(s), args);
    }
  }

  static typename V::stream as_stream(stream_handle s) { return static_cast<typename V::stream>(s); }
  static typename V::event as_event(event_handle e) { return static_cast<typename V::event>(e); }
};

// The runtime of a device policy such as `device::gpu`.
template <class Device>
const runtime& runtime_of() {
  return vendor_runtime<vendor_of<Device>>::get();
}

}  // namespace rondo::detail::gpu
