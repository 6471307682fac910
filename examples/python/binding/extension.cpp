#include "extension.hpp"

#include "../rondo/torch/backend/interface.hpp"
#include "comm_handle.hpp"

namespace rondo_python {
namespace {

constexpr rondo_torch::interface functions{
    .issue = rondo_c::issue,
    .are_all_ready = rondo_c::are_all_ready,
    .leave_unhandled = rondo_c::leave_unhandled,
    .check_signals = check_signals,
    .last_error = rondo_last_error,
    .last_error_ranks = rondo_last_error_ranks,
    .refuse = rondo_refuse,
    .check = rondo_check,
    .abort = rondo_abort,
    .destroy = rondo_destroy,
    .on_gpu = rondo_on_gpu,
    .on_stream = rondo_on_stream,
    .request_wait = rondo_request_wait,
    .request_destroy = rondo_request_destroy,
    .batch_create = rondo_batch_create,
    .batch_run = rondo_batch_run,
    .batch_destroy = rondo_batch_destroy,
    .allocate = rondo_malloc,
    .free = rondo_free,
};

nb::capsule share(const comm_handle& world) {
  using rondo_torch::shared_communicator;
  return {new shared_communicator{world.handle()},
          [](void* copy) noexcept { delete static_cast<shared_communicator*>(copy); }};
}

}  // namespace

void define_extension_interface(nb::module_& module) {
  module.def("extension_interface", [] { return nb::capsule{&functions}; });
  module.def("share", share);
}

}  // namespace rondo_python
