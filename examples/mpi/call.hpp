// One of the program's collectives on its way through the interposer: whether it goes to rondo or to MPI, and how it
// then runs on rondo. Every decision depends only on what all ranks know alike.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "attached_comm.hpp"
#include "buffers.hpp"
#include "requests.hpp"

namespace rondo_mpi {

// What the choice between rondo and MPI goes by.
struct call_traits {
  std::uint64_t bytes;     // of the vector or the longest share; if pairwise, as far as this rank knows
  bool is_exact = true;    // MPI would give the same bits
  bool calls_mpi = false;  // in its operator, which rondo's own thread must not
};

class call {
 public:
  // For a call that has passed the screening. `request` is null if it blocks.
  call(attached_comm& attached, collective which, MPI_Request* request, trial_clock& clock)
      : comm{attached}, kind{which}, request_{request}, clock_{clock} {}
  call(const call&) = delete;
  call& operator=(const call&) = delete;
  ~call() = default;

  // Whether the call is to run on rondo.
  bool takes(const call_traits& traits);

  // After `takes`, for the buffers that are significant on this rank. Returns false if the call must go to MPI after
  // all. With `copies_output`, the result goes through a copy in any case.
  bool stage(std::span<const typed_buffer> input, std::span<const typed_buffer> output, bool copies_output = false);

  [[nodiscard]] staged_buffer& in() const { return lasting_ ? lasting_->in : comm.side->in; }
  [[nodiscard]] staged_buffer& out() const { return lasting_ ? lasting_->out : comm.side->out; }

  // Calls `issue` with the rondo communicator, or with its async calls. Returns true.
  bool run(auto issue) {
    in().load();
    if (blocks()) {
      issue(*comm.side->ranks);
      out().store();
      in().release();
      out().release();
    } else {
      lasting_->pending = issue(comm.side->ranks->async());
      *request_ = start_request(std::move(lasting_));
    }
    return true;
  }

  [[nodiscard]] bool blocks() const { return request_ == nullptr; }

  attached_comm& comm;    // NOLINT(*-avoid-const-or-ref-data-members)
  const collective kind;  // NOLINT(*-avoid-const-or-ref-data-members)

 private:
  bool is_faster_on_rondo(const call_traits& traits);

  MPI_Request* request_;
  trial_clock& clock_;
  bool may_be_long_ = false;                   // the same on all ranks
  std::unique_ptr<nonblocking_call> lasting_;  // holds the buffers of a call that does not block
};

}  // namespace rondo_mpi
