// Compiles the engine for a program whose other files include <rondo/api.hpp>. Include it in exactly one file.
// It has the engine for GPUs too, which needs no GPU compiler and no vendor header.
#pragma once

#include <rondo/engine/gpu/backend.hpp>
#include <rondo/rondo.hpp>  // IWYU pragma: export
#include <tuple>

namespace rondo::detail::entry {

template <collective... Kinds>
inline constexpr std::tuple per_collective{&run<Kinds>..., &dispatch<Kinds>...};

// The entry points are inline, so a compiler emits only those that a file uses. Their addresses here count as a use.
[[gnu::used]] inline constexpr std::tuple all{
    // Jobs
    &detect_job, &job_at, &make_job_id, &job_from_id, &job_into, &job_from_allgather, &job_from_broadcast,
    &job_from_store, &spawn_processes, &spawn_threads, &prepare_to_exit,
    // The shared heap
    &own_heap, &heap_allocate, &heap_free, &heap_block_size,
    // Transports
    &make_automatic_transport, &make_shm_transport, &make_tcp_transport, &make_shm_rings,
    // Communicators
    &join, &split, &subgroup, &shrink, &grow, &open, &close, &destroy, &rank, &size, &local_rank, &local_size,
    &locality, &describe, &previous_ranks, &last_call, &last_common_call, &stats, &default_timeout, &are_all_ready,
    &check, &refuse, &leave_unhandled, &abort, &allocate, &synchronize, &locate_gpu, &attach_gpu, &attach_gpu_late,
    &accumulate_on_gpu,
    // Calls
    &refuse_blocking, &run_packed, &run_on_device, &sendrecv, &describe_plan, &describe_messages, &submit,
    &submit_messages, &request_ended, &test_request, &wait_request, &find_ending_request, &cancel_request,
    &drop_request, &make_batch, &add_to_batch, &add_messages_to_batch, &prepare_batch, &run_batch, &destroy_batch,
    per_collective<collective::barrier, collective::broadcast, collective::allreduce, collective::reduce,
                   collective::scan, collective::exscan, collective::reduce_scatter, collective::allgather,
                   collective::gather, collective::scatter, collective::alltoall, collective::allreduce_parts,
                   collective::sum_array>};

}  // namespace rondo::detail::entry
