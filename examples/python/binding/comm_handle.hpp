// The C communicator and its requests, wrapped so that Python code cannot misuse them. The GIL guards all their fields.
#pragma once

#include <list>
#include <memory>

#include "arrays.hpp"

namespace rondo_python {

struct operands {
  array in, out;
};

// An async call and its buffers, which are released once it has ended.
struct pending_call {
  std::list<operands> buffers;
  owned<rondo_request> request{nullptr, rondo_request_destroy};

  [[nodiscard]] bool ended() const { return rondo_request_ended(request.get()) != 0; }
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
  void wait();

 private:
  std::shared_ptr<comm_handle> comm_;
  pending_call call_;
};

void define_comm_handle(nb::module_& module);

}  // namespace rondo_python
