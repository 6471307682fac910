#include "comm_handle.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "jobs.hpp"

namespace rondo_python {
namespace {

std::shared_ptr<comm_handle> wrap_handle(rondo_communicator* created) {
  return created != nullptr ? std::make_shared<comm_handle>(created) : nullptr;
}

// A signal may be noticed in a call that then succeeds, so the result has an owner before anything is raised.
auto storing_handle(std::shared_ptr<comm_handle>& result, const auto& call) {
  return [&result, call](auto... world) {
    rondo_communicator* created = nullptr;
    const rondo_status status = call(world..., &created);
    result = wrap_handle(created);
    return status;
  };
}

std::shared_ptr<comm_handle> join(const job* which, const nb::kwargs& given) {
  const owned<rondo_options> options = options_from(given);
  std::shared_ptr<comm_handle> result;
  without_gil(storing_handle(result, [&](rondo_communicator** created) {
    return rondo_join(which != nullptr ? which->handle.get() : nullptr, options.get(), created);
  }));
  return result;
}

std::shared_ptr<comm_handle> subgroup(const comm_handle& self, const std::vector<int>& ranks, const char* tag,
                                      const std::vector<int>& labels, double timeout) {
  if (!labels.empty() && labels.size() != ranks.size())
    raise(RONDO_INVALID_ARGUMENT, "rondo: a subgroup takes one label for each rank");
  std::shared_ptr<comm_handle> result;
  without_gil(storing_handle(result, [&, world = self.handle()](rondo_communicator** created) {
    return rondo_subgroup(world.get(), ranks.data(), static_cast<int>(ranks.size()), tag,
                          labels.empty() ? nullptr : labels.data(), timeout, created);
  }));
  return result;
}

nb::ndarray<nb::numpy, std::uint8_t> allocate(comm_handle& self, std::size_t bytes) {
  rondo_memory* memory = nullptr;
  self.run([&](rondo_communicator* world) { return rondo_allocate(world, bytes, &memory); });
  const nb::capsule owner{memory,
                          [](void* freed) noexcept { rondo_memory_destroy(static_cast<rondo_memory*>(freed)); }};
  return {rondo_memory_data(memory), {bytes}, owner};
}

template <auto Query>
auto query(const comm_handle& self) {
  return Query(self.handle().get());
}

}  // namespace

comm_handle::comm_handle(rondo_communicator* created)
    : rank{rondo_rank(created)}, size{rondo_size(created)}, handle_{created, rondo_destroy} {}

// Sweeping only when the list has doubled keeps many dropped requests from costing quadratic time.
void comm_handle::adopt(pending_call dropped) {
  dropped_.push_back(std::move(dropped));
  if (dropped_.size() >= next_sweep_) release_ended();
}

void comm_handle::release_ended() {
  std::list<pending_call> ended_calls;  // freeing a buffer may run Python code, which may come back here
  for (auto each = dropped_.begin(); each != dropped_.end();)
    if (const auto one = each++; one->ended()) ended_calls.splice(ended_calls.end(), dropped_, one);
  next_sweep_ = 2 * dropped_.size();
}

// Destroying a dropped request is what reports its failure.
void comm_handle::leave() {
  std::shared_ptr<rondo_communicator> last = busy_ ? handle_ : std::move(handle_);
  without_gil([&, busy = busy_] {
    if (busy) rondo_abort(last.get(), "it left while another of its threads was in a call");
    last.reset();
    return RONDO_OK;
  });
  release_ended();
}

request::~request() {
  if (!call_.ended()) comm_->adopt(std::move(call_));
}

bool request::test() {
  if (!call_.markers_ended()) return false;
  int ended = 0;
  const rondo_status status = call_.wait_for_markers(rondo_request_test(call_.request.get(), &ended));
  const std::list<operands> released = ended != 0 ? std::exchange(call_.buffers, {}) : std::list<operands>{};
  check(status);
  return ended != 0;
}

nb::object request::wait() {
  if (test()) return result;
  without_gil([&] { return call_.wait_for_markers(rondo_request_wait(call_.request.get())); });
  test();
  return result;
}

// Once a receive's marker has come, so will its message.
bool request::cancel() {
  int cancelled = 0;
  without_gil([&] {
    for (const owned<rondo_request>& marker : call_.markers)
      if (const rondo_status status = rondo_request_cancel(marker.get(), &cancelled);
          status != RONDO_OK || cancelled == 0)
        return status;
    return rondo_request_cancel(call_.request.get(), &cancelled);
  });
  if (cancelled != 0) test();
  return cancelled != 0;
}

std::optional<int> request::wait_any(const std::vector<request*>& requests) {
  std::vector<rondo_request*> handles;
  handles.reserve(requests.size());
  for (const request* const each : requests) handles.push_back(each != nullptr ? each->call_.request.get() : nullptr);
  int index = -1;
  without_gil([&] { return rondo_request_wait_any(handles.data(), static_cast<int>(handles.size()), &index); });
  if (index < 0) return std::nullopt;
  requests[static_cast<std::size_t>(index)]->wait();
  return index;
}

void request::take_over(request& earlier) {
  call_.markers.push_back(std::move(earlier.call_.request));
  call_.buffers.splice(call_.buffers.end(), earlier.call_.buffers);
}

void define_comm_handle(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<request>(module, "Request", "An async call. Its buffers are the library's until it has ended.")
      .def("_ended", &request::ended)
      .def("_take_over", &request::take_over)
      .def("test", &request::test, "Whether the call has ended. It raises the call's failure.")
      .def("cancel", &request::cancel, "Takes back a receive that no message has matched, and says whether it has.")
      .def("wait", &request::wait,
           "Waits for the call, and raises its failure. It returns the output if the call has allocated one.");

  module.def("wait_any", &request::wait_any, "requests"_a,
             "Waits until one of the requests has ended, and returns its index. It passes over those that it has "
             "returned before, and gives None if there is no other.");

  nb::class_<rondo_received>(module, "Received", "The message that a receive has taken, or that a probe has found.")
      .def_ro("source", &rondo_received::source)
      .def_ro("tag", &rondo_received::tag)
      .def_ro("count", &rondo_received::count)
      .def_ro("bytes", &rondo_received::bytes)
      .def("__repr__", [](const rondo_received& self) {
        return nb::str("Received(source={}, tag={}, count={}, bytes={})")
            .format(self.source, self.tag, self.count, self.bytes);
      });

  nb::class_<comm_handle>(module, "CommHandle", nb::is_weak_referenceable())
      .def_static("join", join, "job"_a.none(), "options"_a)
      .def("split",
           [](comm_handle& self, int color, int key) {
             std::shared_ptr<comm_handle> result;
             self.run(storing_handle(
                 result, [&](auto* world, auto** created) { return rondo_split(world, color, key, created); }));
             return result;
           })
      .def("subgroup", subgroup)
      .def("shrink",
           [](comm_handle& self) {
             std::shared_ptr<comm_handle> result;
             self.run(storing_handle(result, rondo_shrink));
             return result;
           })
      .def("open",
           [](comm_handle& self) {
             char* ticket = nullptr;
             self.run([&](auto* world) { return rondo_open(world, &ticket); });
             return take_text(ticket);
           })
      .def("grow",
           [](comm_handle& self) {
             std::shared_ptr<comm_handle> result;
             self.run(storing_handle(result, rondo_grow));
             return result;
           })
      .def("allocate", allocate)
      .def("check", [](comm_handle& self) { self.run(rondo_check); })
      .def("close", [](comm_handle& self) { self.run(rondo_close); })
      .def("refuse", [](comm_handle& self,
                        const char* reason) { self.run([&](auto* world) { return rondo_refuse(world, reason); }); })
      .def("abort",
           [](const comm_handle& self, const char* reason) {
             without_gil([reason, world = self.handle()] { return rondo_abort(world.get(), reason); });
           })
      .def("leave", &comm_handle::leave)
      .def("describe",
           [](const comm_handle& self) {
             char* text = nullptr;
             check(rondo_describe(self.handle().get(), &text));
             return take_text(text);
           })
      .def("stats",
           [](const comm_handle& self) {
             rondo_statistics totals{};
             check(rondo_stats(self.handle().get(), &totals));
             return nb::make_tuple(totals.calls, totals.messages, totals.bytes, totals.seconds_waiting);
           })
      .def("previous_rank",
           [](const comm_handle& self, int rank) { return rondo_previous_rank(self.handle().get(), rank); })
      .def("last_call", query<rondo_last_call>)
      .def("last_common_call", query<rondo_last_common_call>)
      .def_prop_ro("local_rank", query<rondo_local_rank>)
      .def_prop_ro("local_size", query<rondo_local_size>)
      .def_ro("rank", &comm_handle::rank)
      .def_ro("size", &comm_handle::size);
}

}  // namespace rondo_python
