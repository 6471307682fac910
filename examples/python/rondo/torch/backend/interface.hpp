// The functions of rondo's that the back end calls. They lie in rondo._core, which passes this table, so a process has
// one copy of the library and the back end compiles none of it.
#pragma once

#include <call.hpp>
#include <memory>

namespace rondo_torch {

struct interface {
  decltype(&rondo_c::issue) issue;
  decltype(&rondo_c::are_all_ready) are_all_ready;
  decltype(&rondo_c::leave_unhandled) leave_unhandled;
  int (*check_signals)(void*);  // not 0 if a signal handler of Python's has raised
  decltype(&rondo_last_error) last_error;
  decltype(&rondo_last_error_ranks) last_error_ranks;
  decltype(&rondo_refuse) refuse;
  decltype(&rondo_check) check;
  decltype(&rondo_abort) abort;
  decltype(&rondo_destroy) destroy;
  decltype(&rondo_on_gpu) on_gpu;
  decltype(&rondo_on_stream) on_stream;
  decltype(&rondo_request_wait) request_wait;
  decltype(&rondo_request_destroy) request_destroy;
  decltype(&rondo_batch_create) batch_create;
  decltype(&rondo_batch_run) batch_run;
  decltype(&rondo_batch_destroy) batch_destroy;
  decltype(&rondo_malloc) allocate;
  decltype(&rondo_free) free;
};

using shared_communicator = std::shared_ptr<rondo_communicator>;

}  // namespace rondo_torch
