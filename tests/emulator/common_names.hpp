// The names that CUDA and HIP spell alike but for the prefix, which STAND_IN adds. It is included once for each.
#include "runtime.hpp"

using STAND_IN(Error_t) = emulator::status;
using STAND_IN(Stream_t) = emulator::stream*;
using STAND_IN(Event_t) = emulator::event*;
using STAND_IN(Graph_t) = emulator::graph*;
using STAND_IN(GraphExec_t) = emulator::graph*;
using STAND_IN(GraphNode_t) = const emulator::graph_node*;
using STAND_IN(StreamCaptureMode) = emulator::capture_mode;
using STAND_IN(StreamCaptureStatus) = emulator::capture_status;
using STAND_IN(IpcMemHandle_t) = emulator::ipc_handle;
using STAND_IN(FuncAttributes) = emulator::function_attributes;

inline constexpr auto STAND_IN(Success) = emulator::status::success;
inline constexpr auto STAND_IN(ErrorNotReady) = emulator::status::not_ready;
inline constexpr auto STAND_IN(ErrorPeerAccessAlreadyEnabled) = emulator::status::peer_access_already_enabled;
inline constexpr auto STAND_IN(ErrorStreamCaptureIsolation) = emulator::status::capture_isolation;
inline constexpr auto STAND_IN(ErrorStreamCaptureUnsupported) = emulator::status::capture_unsupported;
inline constexpr auto STAND_IN(StreamCaptureModeGlobal) = emulator::capture_mode::global;
inline constexpr auto STAND_IN(StreamCaptureModeThreadLocal) = emulator::capture_mode::thread_local_only;
inline constexpr auto STAND_IN(StreamCaptureModeRelaxed) = emulator::capture_mode::relaxed;
inline constexpr auto STAND_IN(StreamCaptureStatusNone) = emulator::capture_status::none;
inline constexpr auto STAND_IN(MemoryTypeDevice) = emulator::memory_type::device;
inline constexpr auto STAND_IN(MemoryTypeManaged) = emulator::memory_type::managed;
inline constexpr auto STAND_IN(MemcpyDefault) = emulator::copy_kind::inferred;
inline constexpr unsigned STAND_IN(StreamNonBlocking) = emulator::non_blocking;
inline constexpr unsigned STAND_IN(EventDisableTiming) = 2;
inline constexpr unsigned STAND_IN(IpcMemLazyEnablePeerAccess) = 1;
inline constexpr unsigned STAND_IN(StreamAddCaptureDependencies) = 0;

inline constexpr auto& STAND_IN(GetErrorString) = emulator::get_error_string;
inline constexpr auto& STAND_IN(GetLastError) = emulator::get_last_error;
inline constexpr auto& STAND_IN(PeekAtLastError) = emulator::peek_at_last_error;
inline constexpr auto& STAND_IN(GetDeviceCount) = emulator::get_device_count;
inline constexpr auto& STAND_IN(GetDevice) = emulator::get_device;
inline constexpr auto& STAND_IN(SetDevice) = emulator::set_device;
inline constexpr auto& STAND_IN(GetDeviceProperties) = emulator::get_device_properties;
inline constexpr auto& STAND_IN(DeviceGetAttribute) = emulator::device_get_attribute;
inline constexpr auto& STAND_IN(DeviceGetPCIBusId) = emulator::device_get_pci_bus_id;
inline constexpr auto& STAND_IN(DeviceGetByPCIBusId) = emulator::device_get_by_pci_bus_id;
inline constexpr auto& STAND_IN(DeviceCanAccessPeer) = emulator::device_can_access_peer;
inline constexpr auto& STAND_IN(DeviceEnablePeerAccess) = emulator::device_enable_peer_access;
inline constexpr auto& STAND_IN(Malloc) = emulator::allocate_on_device;
inline constexpr auto& STAND_IN(Free) = emulator::free_memory;
inline constexpr auto& STAND_IN(PointerGetAttributes) = emulator::pointer_get_attributes;
inline constexpr auto& STAND_IN(IpcGetMemHandle) = emulator::ipc_get_mem_handle;
inline constexpr auto& STAND_IN(IpcOpenMemHandle) = emulator::ipc_open_mem_handle;
inline constexpr auto& STAND_IN(IpcCloseMemHandle) = emulator::free_memory;
inline constexpr auto& STAND_IN(StreamCreate) = emulator::stream_create;
inline constexpr auto& STAND_IN(StreamCreateWithPriority) = emulator::stream_create_with_priority;
inline constexpr auto& STAND_IN(StreamDestroy) = emulator::stream_destroy;
inline constexpr auto& STAND_IN(StreamQuery) = emulator::stream_query;
inline constexpr auto& STAND_IN(StreamSynchronize) = emulator::stream_synchronize;
inline constexpr auto& STAND_IN(StreamWaitEvent) = emulator::stream_wait_event;
inline constexpr auto& STAND_IN(StreamAddCallback) = emulator::stream_add_callback;
inline constexpr auto& STAND_IN(EventCreateWithFlags) = emulator::event_create_with_flags;
inline constexpr auto& STAND_IN(EventDestroy) = emulator::event_destroy;
inline constexpr auto& STAND_IN(EventRecord) = emulator::event_record;
inline constexpr auto& STAND_IN(EventQuery) = emulator::event_query;
inline constexpr auto& STAND_IN(Memcpy) = emulator::copy_on_default_stream;
inline constexpr auto& STAND_IN(MemcpyAsync) = emulator::memcpy_async;
inline constexpr auto& STAND_IN(MemsetAsync) = emulator::memset_async;
inline constexpr auto& STAND_IN(FuncGetAttributes) = emulator::func_get_attributes;
inline constexpr auto& STAND_IN(LaunchKernel) = emulator::launch_kernel;
inline constexpr auto& STAND_IN(ThreadExchangeStreamCaptureMode) = emulator::thread_exchange_stream_capture_mode;
inline constexpr auto& STAND_IN(StreamBeginCapture) = emulator::stream_begin_capture;
inline constexpr auto& STAND_IN(StreamEndCapture) = emulator::stream_end_capture;
inline constexpr auto& STAND_IN(StreamUpdateCaptureDependencies) = emulator::stream_update_capture_dependencies;
inline constexpr auto& STAND_IN(GraphInstantiateWithFlags) = emulator::graph_instantiate_with_flags;
inline constexpr auto& STAND_IN(GraphUpload) = emulator::graph_upload;
inline constexpr auto& STAND_IN(GraphLaunch) = emulator::graph_launch;
inline constexpr auto& STAND_IN(GraphDestroy) = emulator::graph_destroy;
inline constexpr auto& STAND_IN(GraphExecDestroy) = emulator::graph_destroy;

// This one is a function, because a reference would lose the default arguments.
inline emulator::status STAND_IN(StreamGetCaptureInfo)(auto... arguments) {
  return emulator::stream_get_capture_info(arguments...);
}

#undef STAND_IN
