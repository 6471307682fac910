// The stand-in runtime library, with the vendors' signatures. cuda_runtime_api.h and hip/hip_runtime_api.h in this
// folder give it their names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

namespace emulator {

struct stream;
struct event;
struct graph;
struct graph_node;

enum class status : std::uint8_t {
  success,
  not_ready,
  invalid_value,
  no_device,
  invalid_device,
  out_of_memory,
  peer_access_unsupported,
  peer_access_already_enabled,
  launch_failure,
  capture_unsupported,
  capture_invalidated,
  capture_merge,
  capture_unjoined,
  capture_isolation,
  capture_implicit,
  captured_event,
};

enum class capture_mode : std::uint8_t { global, thread_local_only, relaxed };
enum class capture_status : std::uint8_t { none, active, invalidated };
enum class memory_type : std::uint8_t { unregistered, device, managed };
enum class copy_kind : std::uint8_t { inferred };
enum class attribute : std::uint8_t {
  kernel_timeout,
  rdma_writes_ordering,
  host_page_tables,
  native_atomics,
  memory_sync_domain
};

inline constexpr unsigned non_blocking = 1, remote_domain = 1;

// NOLINTBEGIN(modernize-avoid-c-arrays): the vendors' own fields
struct device_properties {
  char name[256], gcnArchName[256];
  int multiProcessorCount, maxThreadsPerBlock;
};
// NOLINTEND(modernize-avoid-c-arrays)

struct pointer_attributes {
  memory_type type;
  int device, isManaged;
};

struct ipc_handle {
  std::array<char, 64> bytes;
};

struct function_attributes {};

struct launch_attribute {
  attribute id;
  struct {
    unsigned memSyncDomain;
  } val;
};

struct launch_config {
  dim3 gridDim, blockDim;
  emulator::stream* stream;
  launch_attribute* attrs;
  unsigned numAttrs;
};

// devices.cpp
const char* get_error_string(status result);
status get_last_error();
status peek_at_last_error();
status get_device_count(int* count);
status get_device(int* device);
status set_device(int device);
status get_device_properties(device_properties* all, int device);
status device_get_attribute(int* value, attribute which, int device);
status device_get_pci_bus_id(char* bus, int length, int device);
status device_get_by_pci_bus_id(int* device, const char* bus);
status device_can_access_peer(int* possible, int device, int peer);
status device_enable_peer_access(int peer, unsigned flags);
status device_get_p2p_attribute(int* value, attribute which, int device, int peer);
status get_link_type_and_hop_count(int device, int peer, std::uint32_t* type, std::uint32_t* hops);

// memory.cpp
status allocate_on_device(void** first, std::size_t bytes);
status allocate_uncached(void** first, std::size_t bytes, unsigned flags);
status allocate_pinned(void** first, std::size_t bytes, unsigned flags);
status free_memory(void* first);
status pointer_get_attributes(pointer_attributes* is, const void* pointer);
status ipc_get_mem_handle(ipc_handle* handle, void* first);
status ipc_open_mem_handle(void** first, ipc_handle handle, unsigned flags);

// streams.cpp
stream* per_thread_stream();
status stream_create(stream** created);
status stream_create_with_priority(stream** created, unsigned flags, int priority);
status stream_destroy(stream* s);
status stream_query(stream* s);
status stream_synchronize(stream* s);
status stream_wait_event(stream* s, event* e, unsigned flags);
status stream_add_callback(stream* s, void (*callback)(stream*, status, void*), void* context, unsigned flags);
status event_create_with_flags(event** created, unsigned flags);
status event_destroy(event* e);
status event_record(event* e, stream* s);
status event_query(event* e);
status copy_on_default_stream(void* to, const void* from, std::size_t bytes, copy_kind kind);
status memcpy_async(void* to, const void* from, std::size_t bytes, copy_kind kind, stream* s);
status memset_async(void* first, int value, std::size_t bytes, stream* s);
status func_get_attributes(function_attributes* all, const void* kernel);
status launch_kernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments, std::size_t shared, stream* s);
status launch_kernel_ex(const launch_config* how, const void* kernel, void** arguments);

// capture.cpp
status thread_exchange_stream_capture_mode(capture_mode* mode);
status stream_begin_capture(stream* s, capture_mode mode);
status stream_end_capture(stream* s, graph** captured);
status stream_get_capture_info(stream* s, capture_status* progress, unsigned long long* id, graph** captured = nullptr,
                               const graph_node* const** dependencies = nullptr, std::size_t* count = nullptr);
status stream_update_capture_dependencies(stream* s, const graph_node** nodes, std::size_t count, unsigned flags);
status graph_instantiate_with_flags(graph** ready, graph* captured, unsigned long long flags);
status graph_upload(graph* ready, stream* s);
status graph_launch(graph* ready, stream* s);
status graph_destroy(graph* g);

}  // namespace emulator
