// Python's Job class, and options from keyword arguments.
#pragma once

#include "interpreter.hpp"

namespace rondo_python {

// `functions` keeps alive the user's callbacks of from_allgather and from_store.
struct job {
  nb::object functions;
  owned<rondo_job> handle{nullptr, rondo_job_destroy};
};

owned<rondo_options> options_from(const nb::kwargs& given);

void define_jobs(nb::module_& module);

}  // namespace rondo_python
