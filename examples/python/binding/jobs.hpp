// Jobs and options.
#pragma once

#include "interpreter.hpp"

namespace rondo_python {

// The functions are the user's, for a job that joins through some.
struct job {
  nb::object functions;
  owned<rondo_job> handle{nullptr, rondo_job_destroy};
};

owned<rondo_options> options_from(const nb::kwargs& given);

void define_jobs(nb::module_& module);

}  // namespace rondo_python
