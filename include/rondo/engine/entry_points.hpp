// Defines the entry points behind the communicator, its modes and requests, which api/entry_points.hpp declares. Every
// call enters the engine here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/engine/async/batch.hpp>
#include <rondo/engine/async/wait_any.hpp>
#include <rondo/engine/comm/grow.hpp>
#include <rondo/engine/comm/newcomer.hpp>
#include <rondo/engine/comm/shrink.hpp>
#include <rondo/engine/comm/split.hpp>
#include <rondo/engine/comm/subgroup.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// The shared heap

inline os::shared_heap& entry::own_heap() { return os::shared_heap::get(); }

inline void* entry::heap_allocate(os::shared_heap& heap, std::size_t bytes, std::size_t alignment,
                                  bool zeroed) noexcept {
  return heap.allocate(bytes, alignment, zeroed);
}

inline void entry::heap_free(os::shared_heap& heap, void* memory) noexcept { heap.free(memory); }

inline std::size_t entry::heap_block_size(const os::shared_heap& heap, const void* memory) noexcept {
  return heap.block_size(memory);
}

// A communicator's lifetime

inline comm_impl* entry::join(const job_description& job, const options& user_options, transport_factory transport,
                              device_hooks device) {
  const gpu_of_rank gpu{device.attach != nullptr, device.locate != nullptr ? device.locate(user_options) : ""};
  const rank_setup own{settings{user_options}, std::move(transport), gpu};
  check_before_joining(own.config);
  std::unique_ptr<comm_impl> comm = job.ticket ? join_as_newcomer(job, *job.ticket, own, device)
                                               : join_job(std::make_shared<job_context>(job, own), device);
  const settings& config = comm->job()->config;
  ticket_file::note_start(config);
  if (comm->rank() == 0 && config.level >= log_level::info) config.log(log_level::info, trimmed(comm->describe()));
  return comm.release();
}

inline comm_impl* entry::split(comm_impl& comm, int color, int key, std::source_location where) {
  return split_comm(comm, color, key, where).release();
}

inline comm_impl* entry::subgroup(const comm_impl& comm, const std::vector<int>& ranks, const subgroup_options& given) {
  return make_subgroup(comm, ranks, given).release();
}

inline comm_impl* entry::shrink(comm_impl& comm, std::source_location where) {
  return shrink_comm(comm, where).release();
}

inline comm_impl* entry::grow(comm_impl& comm, std::source_location where) { return grow_comm(comm, where).release(); }

inline std::string entry::open(comm_impl& comm, std::source_location where) { return open_comm(comm, where); }

inline void entry::close(comm_impl& comm, std::source_location where) { comm.close(where); }

// Two cases leak it on purpose. In a forked child its threads do not exist and its sockets are the parent's. And a
// communicator that is inside a call can be destroyed only by `exit`, where it would wait for the call that is exiting.
inline void entry::destroy(comm_impl* comm) noexcept {
  if (!comm->inherited() && !comm->in_use()) delete comm;
}

// Its other members

inline int entry::rank(const comm_impl& comm) { return comm.rank(); }
inline int entry::size(const comm_impl& comm) { return comm.size(); }
inline int entry::local_rank(const comm_impl& comm) { return comm.hosts().local_rank(comm.rank()); }
inline int entry::local_size(const comm_impl& comm) { return comm.hosts().local_size(comm.rank()); }
inline locality entry::locality(const comm_impl& comm) { return comm.job()->location; }
inline std::string entry::describe(const comm_impl& comm) { return comm.describe(); }
inline std::vector<int> entry::previous_ranks(const comm_impl& comm) { return comm.parent.previous_ranks; }
inline std::uint64_t entry::last_call(const comm_impl& comm) { return comm.state()->calls.finished(); }
inline std::uint64_t entry::last_common_call(const comm_impl& comm) { return comm.parent.last_common_call; }
inline statistics entry::stats(const comm_impl& comm) { return comm.state()->calls.totals(); }
inline interval entry::default_timeout(const comm_impl& comm) { return comm.job()->config.timeout; }
inline void entry::check(comm_impl& comm) { comm.check_with_device(); }
inline void entry::abort(comm_impl& comm, std::string_view reason) { comm.abort(reason); }

inline bool entry::are_all_ready(comm_impl& comm, interval patience) {
  comm.drain_async();
  return comm.plans().are_all_ready(patience);
}

inline void entry::leave_unhandled(comm_impl& comm, std::string_view call) {
  comm_health& health = comm.state()->health;
  if (!health.failed()) return;
  health.reported = health.called_back = health.aborted_by_program = false;
  health.note_ignored({std::string{call}, true, comm.job()->communicators.known_failures()});
}

inline void entry::synchronize(comm_impl& comm, void* stream) {
  comm.require_open();
  comm.device->synchronize(stream);
}

inline void entry::refuse(comm_impl& comm, std::string_view reason, std::source_location where) {
  comm.refuse_async(where, text("a call", to_string(where), ": ", reason));
}

inline std::shared_ptr<std::byte> entry::allocate(comm_impl& comm, const call_header& header, std::uint64_t count,
                                                  bool on_device, std::source_location where) {
  comm.drain_async();
  return on_device ? comm.device->allocate(header, count, where) : comm.allocate(header, count, where);
}

// Blocking calls

// Kept out of line, so that the usual call, which has no timeout of its own, stays short.
[[gnu::noinline]] inline void run_with_timeout(comm_impl& comm, const call_words& header, const coll_args& args,
                                               std::uint64_t bytes, std::source_location where, interval timeout,
                                               void (*dispatch)(comm_impl&, const coll_args&)) {
  comm.with_wait_options({timeout}, [&] { comm.perform_packed(header, where, bytes, [&] { dispatch(comm, args); }); });
}

template <collective Kind>
void entry::run(comm_impl& comm, const call_words& header, const coll_args& args, std::uint64_t bytes,
                std::source_location where, const interval* timeout) {
  comm.drain_async();
  if (timeout != nullptr) [[unlikely]]
    return run_with_timeout(comm, header, args, bytes, where, *timeout, &dispatch<Kind>);
  comm.perform_packed(header, where, bytes, [&] { comm.dispatch<Kind>(args); });
}

inline void entry::refuse_blocking(comm_impl& comm, call_header header, arg_error bad, std::source_location where) {
  comm.drain_async();
  comm.refuse(header, where, explain(bad));
}

template <collective Kind>
void entry::dispatch(comm_impl& comm, const coll_args& args) {
  comm.dispatch<Kind>(args);
}

inline void entry::run_packed(comm_impl& comm, const erased_call& call, const interval* timeout) {
  comm.drain_async();
  const queued_call validated{comm, call};
  arg_error bad = timeout != nullptr ? check_timeout(*timeout) : arg_error{};
  if (!bad) bad = validated.bad_args;
  if (bad) comm.refuse(validated.header, call.where, explain(bad));
  validated.pack();
  run_with_timeout(comm, words_of(validated.header), validated.args, validated.args.all_bytes(comm.size()), call.where,
                   timeout != nullptr ? *timeout : default_timeout(comm), call.dispatch);
  validated.unpack();
}

inline void entry::run_on_device(comm_impl& comm, const erased_call& call, const interval* timeout) {
  comm.drain_async();
  queued_call validated{comm, call};
  arg_error bad = timeout != nullptr ? check_timeout(*timeout) : arg_error{};
  if (!bad) bad = validated.bad_args;
  if (!bad && !call.args.host_value) bad = comm.device->check_buffers(call.kind, call.args);
  if (bad) comm.refuse(validated.header, call.where, explain(bad));
  comm.with_wait_options({timeout != nullptr ? *timeout : default_timeout(comm)},
                         [&] { comm.device->run(validated, call.args.host_value); });
}

// A refused send or receive takes no call number, since no other rank counts these calls.
inline void entry::sendrecv(comm_impl& comm, const p2p_args& receive, const p2p_args& send, interval timeout,
                            bool on_device) {
  comm.require_open();
  p2p_pair pair{{receive}, {send}};
  arg_error bad = check_timeout(timeout);
  if (!bad) bad = check_buffers(comm, on_device, pair);
  if (const std::string reason = pair.refusal_text(comm.size(), bad); !reason.empty()) comm.reject(reason);
  run_messages(comm, {&pair, 1}, timeout, on_device);
}

// Plans

// Bad arguments are refused without a call number, since the other ranks know nothing of this question.
inline std::string entry::describe_plan(comm_impl& comm, const erased_call& call) {
  comm.require_open();
  const queued_call validated{comm, call};
  if (const arg_error bad = validated.bad_args ? validated.bad_args : check_buffers(comm, true, call))
    fail(errc::invalid_argument, "there is no plan for ", to_string(validated.header, call.where), ": ", explain(bad));
  if (call.kind == collective::allreduce_parts) return describe_parts_plan(comm.plans().topology());
  return comm.device ? comm.device->describe_plan(validated.args) : comm.plans().describe(validated.args);
}

inline std::string entry::describe_messages(comm_impl& comm, const p2p_args& receive, const p2p_args& send) {
  comm.require_open();
  const p2p_pair pair{{receive}, {send}};
  if (const std::string reason = pair.refusal_text(comm.size(), check_buffers(comm, true, pair)); !reason.empty())
    fail(errc::invalid_argument, "there is no plan for ", reason);
  const auto path_to = [&](int peer) {
    const std::string own = comm.device ? comm.device->describe_path(peer) : "";
    return !own.empty() ? own : peer == comm.rank() ? "by a local copy" : "over " + comm.job()->transport_name;
  };
  std::string lines;
  for (const p2p_args* half : {&send, &receive})
    if (half->peer != no_rank)
      lines += text("message: ", half->data.count * half->data.element_size, " bytes ", half->sends ? "to" : "from",
                    half->peer == any_rank ? " any rank" : text(" rank ", half->peer), ", ", path_to(half->peer), "\n");
  return lines;
}

// Async calls and calls on a stream

inline request_handle entry::submit(const call_mode& mode, const erased_call& call) {
  comm_impl& comm = *mode.comm;
  arg_error bad = check_timeout(mode.timeout);
  if (!bad) bad = check_buffers(comm, mode.on_device, call);
  call_list ops;
  ops.add(comm, call, bad);
  return submit_ops(mode, std::move(ops));
}

inline request_handle entry::submit_messages(const call_mode& mode, const p2p_args& receive, const p2p_args& send) {
  comm_impl& comm = *mode.comm;
  call_list ops;
  const p2p_pair& pair = ops.messages.emplace_back(p2p_pair{{receive}, {send}});
  arg_error bad;
  for (const arg_error each :
       {check_buffers(comm, mode.on_device, pair), ops.check_message_limit(comm), check_timeout(mode.timeout)})
    if (each) bad = each;
  if (const std::string reason = pair.refusal_text(comm.size(), bad); !reason.empty()) comm.reject(reason);
  return submit_ops(mode, std::move(ops));
}

inline bool entry::request_ended(const request_handle& request) noexcept { return has_ended(request); }
inline bool entry::test_request(const request_handle& request) { return test(request); }
inline void entry::wait_request(const request_handle& request) { wait(request); }
inline bool entry::cancel_request(const request_handle& request) { return cancel(request); }
inline void entry::drop_request(const request_handle& request, bool unwinding) { drop(request, unwinding); }

inline std::optional<std::size_t> entry::find_ending_request(std::span<const request_handle* const> requests) {
  return request_set{requests}.await_ending();
}

// Batches

inline batch_impl* entry::make_batch(call_mode mode) { return new batch_impl{std::move(mode)}; }

inline void entry::add_to_batch(batch_impl* batch, const erased_call& call) { batch_impl::usable(batch).add(call); }

inline void entry::add_messages_to_batch(batch_impl* batch, const p2p_args& receive, const p2p_args& send) {
  batch_impl::usable(batch).add(receive, send);
}

inline batch_impl* entry::prepare_batch(batch_impl* batch, std::source_location where) {
  return batch_impl::usable(batch).prepare(where).release();
}

inline request_handle entry::run_batch(batch_impl* batch, std::source_location where) {
  return batch_impl::usable(batch).run(where);
}

inline void entry::destroy_batch(batch_impl* batch) noexcept { delete batch; }

}  // namespace rondo::detail
