// How one of torch's collectives makes its calls to rondo. They block, or are ordered on a GPU's stream. Either way,
// tensor operations that follow a call see its result.
#pragma once

#include <memory>

#include "tensors.hpp"

namespace rondo_torch {

class channel {
 public:
  // A `timeout` of 0 is the communicator's.
  channel(rondo_communicator* world, int own_rank, int group_size, double timeout, const rondo_c::call_site* site)
      : rank{own_rank},
        size{group_size},
        world_{world},
        mode_{.timeout = timeout, .request = nullptr, .batch = nullptr},
        site_{site} {}

  void call(rondo_c::call_args args) {
    args.site = site_;
    has_called_ |= mode_.batch == nullptr;
    check(library.issue(world_, args, &mode_));
  }

  // The calls that `add` makes are fused, and have their results only afterwards.
  void batch(auto add) {
    rondo_batch* created = nullptr;
    check(library.batch_create(world_, mode_.timeout, 0, &created));
    const std::unique_ptr<rondo_batch, void (*)(rondo_batch*)> owner{created, library.batch_destroy};
    const rondo_mode before = std::exchange(mode_, {.timeout = 0, .request = nullptr, .batch = created});
    add();
    mode_ = before;
    has_called_ = true;
    check(library.batch_run(created, nullptr));
  }

  // If torch fails before rondo was called, the call must still take its number, or this rank would get out of step.
  void run(const auto& steps) {
    try {
      steps();
    } catch (const library_error&) {
      throw;
    } catch (const std::exception& problem) {
      const auto* const torchs = dynamic_cast<const c10::Error*>(&problem);
      const char* const complaint = torchs != nullptr ? torchs->what_without_backtrace() : problem.what();
      if (!has_called_) check(library.refuse(world_, complaint));
      throw library_error{RONDO_INVALID_ARGUMENT, c10::str("rondo: ", complaint), {rank}};
    }
  }

  const int rank, size;

 private:
  rondo_communicator* world_;
  rondo_mode mode_;
  const rondo_c::call_site* site_;
  bool has_called_ = false;
};

}  // namespace rondo_torch
