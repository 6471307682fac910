// The C communicator and its requests, wrapped so that Python code cannot misuse them. The GIL guards all their fields.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "arrays.hpp"

namespace rondo_python {

struct operands {
  array in, out, residual;
  nb::object result;  // the Received of a recv_up_to, which the library fills in

  // The orders that other ranks must share. A collective has only the first; a message has one for each direction.
  array_order sent_order = c_order, received_order = c_order;

  [[nodiscard]] bool needs_markers() const { return sent_order != c_order || received_order != c_order; }
};

// An async call and its buffers, which are released once it has ended.
struct pending_call {
  std::list<operands> buffers;
  owned<rondo_request> request{nullptr, rondo_request_destroy};
  std::vector<owned<rondo_request>> markers{};            // calls that announce it: its order, or an object's length
  std::shared_ptr<const std::list<operands>> prepared{};  // the buffers of a prepared batch

  [[nodiscard]] bool markers_ended() const {
    return std::ranges::all_of(markers, [](const auto& each) { return rondo_request_ended(each.get()) != 0; });
  }
  [[nodiscard]] bool ended() const { return markers_ended() && rondo_request_ended(request.get()) != 0; }

  // Takes the call's own status, and returns a marker's failure in its place if there is one.
  [[nodiscard]] rondo_status wait_for_markers(rondo_status status) const {
    for (const owned<rondo_request>& each : markers)
      if (const rondo_status failed = rondo_request_wait(each.get())) status = failed;
    return status;
  }
};

class comm_handle {
 public:
  explicit comm_handle(rondo_communicator* created);
  comm_handle(const comm_handle&) = delete;
  comm_handle& operator=(const comm_handle&) = delete;
  ~comm_handle() = default;

  // Makes a call that only one thread at a time may make.
  void run(auto action) {
    rondo_communicator* const world = handle().get();
    if (std::exchange(busy_, true))
      raise(RONDO_INVALID_ARGUMENT, "rondo: this communicator is in another call; it serves one thread at a time");
    PyThreadState* const thread = PyEval_SaveThread();
    const rondo_status status = action(world);
    reacquire_gil(thread);
    busy_ = false;
    check(status);
  }

  [[nodiscard]] const std::shared_ptr<rondo_communicator>& handle() const {
    if (!handle_) raise(RONDO_INVALID_ARGUMENT, "rondo: this rank has left this communicator");
    return handle_;
  }

  // Keeps a call going whose request the program has dropped.
  void adopt(pending_call dropped);

  // Destroys the communicator now. If another thread is in a call, it is aborted instead.
  void leave();

  const int rank, size;

 private:
  void release_ended();

  std::list<pending_call> dropped_;  // declared first, since destroying the communicator is what ends these calls
  std::size_t next_sweep_ = 0;
  std::shared_ptr<rondo_communicator> handle_;
  bool busy_ = false;
};

class request {
 public:
  request(std::shared_ptr<comm_handle> comm, pending_call call) : comm_{std::move(comm)}, call_{std::move(call)} {}
  request(request&&) noexcept = default;
  ~request();

  [[nodiscard]] bool ended() const { return call_.ended(); }
  bool test();
  nb::object wait();
  bool cancel();

  static std::optional<int> wait_any(const std::vector<request*>& requests);

  // Makes this request stand for an earlier call too, whose own request then counts as ended.
  void take_over(request& earlier);

  nb::object result = nb::none();  // what `wait` returns

 private:
  std::shared_ptr<comm_handle> comm_;
  pending_call call_;
};

void define_comm_handle(nb::module_& module);

}  // namespace rondo_python
