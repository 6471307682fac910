// The compilation boundary: every function of the engine that the public classes call. None depends on an element type.
//
// launch/entry_points.hpp, transport/automatic.hpp and engine/entry_points.hpp define them inline. A file that includes
// <rondo/rondo.hpp> therefore compiles those that it uses, and a file that includes only <rondo/api.hpp> leaves them to
// the linker, which finds them where <rondo/implementation.hpp> was compiled. That header must list each new one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/api/any_transport.hpp>
#include <rondo/core/locality.hpp>
#include <rondo/core/options.hpp>
#include <rondo/core/statistics.hpp>
#include <rondo/core/user_arguments.hpp>
#include <rondo/os/keep_loaded.hpp>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// The engine's objects, which the public classes hold and never look into.
struct job_description;
class comm_impl;
class batch_impl;
class async_interface;
class part_stack;
struct pending_ops;

namespace gpu {
class runtime;
}
namespace os {
class shared_heap;
}

struct job_handle {
  int rank, size;
  std::shared_ptr<const job_description> description;
};

// Both are null in a request for no call.
struct request_handle {
  std::shared_ptr<async_interface> queue;
  std::shared_ptr<pending_ops> ops;
};

using allgather_function = std::function<std::vector<std::string>(std::string_view)>;
using text_broadcast = std::function<std::string(std::string_view)>;
using store_setter = std::function<void(const std::string& key, const std::string& value)>;
using store_getter = std::function<std::optional<std::string>(const std::string& key)>;
using rank_body = std::function<int(const job_handle&)>;
using completion_callback = std::function<void(std::exception_ptr)>;

// A GPU stream of any vendor, or nothing for a call that is not on a stream.
using any_stream = std::optional<void*>;

// How a communicator gets its GPU. Both are null for host memory, and <rondo/gpu_api.hpp> specialises `hooks_of`.
struct device_hooks {
  std::string (*locate)(const options&) = nullptr;  // before joining: the GPU's PCI address, or nothing
  void (*attach)(comm_impl&) = nullptr;             // after joining: adds the `device_backend`
};
template <class Device>
inline constexpr device_hooks hooks_of{};

// Each collective has its own, so that a header-only program compiles only the collectives that it calls.
using dispatch_function = void (*)(comm_impl&, const coll_args&);

// A collective call whose kind is a value.
struct erased_call {
  collective kind;
  dispatch_function dispatch;
  const arguments& args;
  std::source_location where;
  std::shared_ptr<const void> op{};  // a copy of the user's own operator, for a call that runs later
};

// What `within`, `async` and `on` have said about how a call is to run.
struct call_mode {
  comm_impl* comm;
  interval timeout;
  bool on_device = false;  // the buffers are in GPU memory
  bool returns_request = false;
  completion_callback on_completion{};
  any_stream stream{};
};

namespace entry {

// Jobs

job_handle detect_job();
job_handle job_at(std::string_view address, int rank, int size);
std::string make_job_id(const options& user_options);
job_handle job_from_id(std::string_view id, int rank, int size);
job_handle job_into(std::string_view ticket);
job_handle job_from_allgather(int rank, int size, allgather_function allgather);
job_handle job_from_broadcast(int rank, int size, text_broadcast broadcast, bool one_host, const char* launcher);
job_handle job_from_store(int rank, int size, store_setter set, store_getter get);
int spawn_processes(int size, const rank_body& body);
int spawn_threads(int size, const rank_body& body);
int prepare_to_exit(int status);

// The shared heap

os::shared_heap& own_heap();
void* heap_allocate(os::shared_heap& heap, std::size_t bytes, std::size_t alignment, bool zeroed) noexcept;
void heap_free(os::shared_heap& heap, void* memory) noexcept;
std::size_t heap_block_size(const os::shared_heap& heap, const void* memory) noexcept;

// The built-in transports

std::unique_ptr<any_transport> make_automatic_transport(transport::context& job);
std::unique_ptr<any_transport> make_shm_transport(transport::context& job);
std::unique_ptr<any_transport> make_tcp_transport(transport::context& job);
std::unique_ptr<any_transport> make_shm_rings(transport::context& job);  // to the peers on this host, in any job

// A communicator's lifetime. The first five return an object for `destroy`; `split` and `grow` may return null.

comm_impl* join(const job_description& job, const options& user_options, transport_factory transport,
                device_hooks device);
comm_impl* split(comm_impl& comm, int color, int key, std::source_location where);
comm_impl* subgroup(const comm_impl& comm, const std::vector<int>& ranks, const subgroup_options& given);
comm_impl* shrink(comm_impl& comm, std::source_location where);
comm_impl* grow(comm_impl& comm, std::source_location where);
std::string open(comm_impl& comm, std::source_location where);
void close(comm_impl& comm, std::source_location where);
void destroy(comm_impl* comm) noexcept;

// engine/gpu/backend.hpp defines these three. `attach_gpu` is collective, and gives a GPU communicator its backend.
// `attach_gpu_late` is local, and lets a communicator on host memory make calls on that GPU too; its ranks then connect
// their GPUs in their first such collective.
std::string locate_gpu(const gpu::runtime& rt, std::optional<int> device);
void attach_gpu(comm_impl& comm, const gpu::runtime& rt);
void attach_gpu_late(comm_impl& comm, const gpu::runtime& rt, std::optional<int> requested);

// engine/gpu/accumulate.hpp defines it. Without a stream it blocks.
void accumulate_on_gpu(const gpu::runtime& rt, part_stack& stack, buffer_view part, const reducer& adder,
                       any_stream stream);

// The communicator's members of the same names

[[gnu::pure]] int rank(const comm_impl& comm);
[[gnu::pure]] int size(const comm_impl& comm);
int local_rank(const comm_impl& comm);
int local_size(const comm_impl& comm);
rondo::locality locality(const comm_impl& comm);
std::string describe(const comm_impl& comm);
std::vector<int> previous_ranks(const comm_impl& comm);
std::uint64_t last_call(const comm_impl& comm);
std::uint64_t last_common_call(const comm_impl& comm);
statistics stats(const comm_impl& comm);
interval default_timeout(const comm_impl& comm);
bool are_all_ready(comm_impl& comm, interval patience);
void check(comm_impl& comm);
[[noreturn]] void refuse(comm_impl& comm, std::string_view reason, std::source_location where);
void leave_unhandled(comm_impl& comm, std::string_view call);
void abort(comm_impl& comm, std::string_view reason);
std::shared_ptr<std::byte> allocate(comm_impl& comm, const call_header& header, std::uint64_t count, bool on_device,
                                    std::source_location where);
void synchronize(comm_impl& comm, void* stream);

// Blocking calls. `timeout` is null unless the call has one of its own.

// A validated collective on host memory. `bytes` is for the statistics.
template <collective Kind>
void run(comm_impl& comm, const call_words& header, const coll_args& args, std::uint64_t bytes,
         std::source_location where, const interval* timeout);
[[noreturn, gnu::cold]] void refuse_blocking(comm_impl& comm, call_header header, arg_error bad,
                                             std::source_location where);
void run_packed(comm_impl& comm, const erased_call& call, const interval* timeout);  // on strided buffers
void run_on_device(comm_impl& comm, const erased_call& call, const interval* timeout);
void sendrecv(comm_impl& comm, const p2p_args& receive, const p2p_args& send, interval timeout, bool on_device);

// Moves the data of a call that the engine has already validated and numbered.
template <collective Kind>
void dispatch(comm_impl& comm, const coll_args& args);

// Plans

std::string describe_plan(comm_impl& comm, const erased_call& call);
std::string describe_messages(comm_impl& comm, const p2p_args& receive, const p2p_args& send);

// Async calls and calls on a stream

request_handle submit(const call_mode& mode, const erased_call& call);
request_handle submit_messages(const call_mode& mode, const p2p_args& receive, const p2p_args& send);
bool request_ended(const request_handle& request) noexcept;
bool test_request(const request_handle& request);
void wait_request(const request_handle& request);
std::optional<std::size_t> find_ending_request(std::span<const request_handle* const> requests);
bool cancel_request(const request_handle& request);
void drop_request(const request_handle& request, bool unwinding);

// Batches. `batch` is null once the public object has been moved from.

batch_impl* make_batch(call_mode mode);
void add_to_batch(batch_impl* batch, const erased_call& call);
void add_messages_to_batch(batch_impl* batch, const p2p_args& receive, const p2p_args& send);
batch_impl* prepare_batch(batch_impl* batch, std::source_location where);
request_handle run_batch(batch_impl* batch, std::source_location where);
void destroy_batch(batch_impl* batch) noexcept;

}  // namespace entry
}  // namespace rondo::detail
