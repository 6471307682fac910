// Turns Python's arguments into a call of the C library, which may be blocking, async, on a stream or batched.
#pragma once

#include "comm_handle.hpp"

namespace rondo_python {

// The interned string "sum". Most calls pass this very object, which saves comparing names.
inline nb::handle default_op;

class calls {
 public:
  // A `timeout` of 0 is the communicator's.
  calls(std::shared_ptr<comm_handle> comm, double timeout, bool async, bool batched, stream_choice stream);

  // `in` and `out` may be null or None where this rank has no use for them. It returns None or a request.
  // `parts_order` is that of an accumulator's parts, which `out` must share.
  nb::object make(rondo_c::call_args args, nb::handle in, nb::handle out, nb::handle op = {},
                  std::optional<array_order> parts_order = {});

  // An allreduce. `residual` may be None.
  nb::object make_compressed(nb::handle in, nb::handle out, nb::handle op, nb::handle codec, nb::handle residual);

  // For a C function that has no `call_args`. `action` gets the communicator and the mode, and runs without the GIL.
  void run_blocking(auto action) {
    const rondo_mode mode{.timeout = timeout_, .request = nullptr, .batch = nullptr};
    comm_->run([&](rondo_communicator* world) { return action(world, &mode); });
  }

  // Makes what `make` has returned give `result`: by itself, or through the request.
  [[nodiscard]] nb::object returning(nb::object started, nb::handle result) const;

  nb::object run_batch();
  std::unique_ptr<calls> prepare_batch();
  rondo_received probe(int source, int tag, bool waits);
  void synchronize();

  // For one Python number, in place of an array.
  nb::object make_for_value(const rondo_c::call_args& args, nb::handle value, nb::handle op = {});

  // Converts a collective's root or counts. If that fails, the call still takes its sequence number, so that this rank
  // stays in step with the others.
  template <class Value>
  Value argument(nb::handle given, const char* message_if_bad) {
    Value value{};
    if (!nb::try_cast(given, value)) refuse(rondo_c::call_kind::barrier, argument_error{message_if_bad});
    return value;
  }

  // Raises the error. A collective or a batch takes its sequence number first; a message outside a batch has none.
  void refuse(rondo_c::call_kind kind, const argument_error& reason);

  // For blocking calls, which hold nothing of the old communicator.
  void use(std::shared_ptr<comm_handle> comm) { comm_ = std::move(comm); }

  [[nodiscard]] bool blocks() const { return !async_ && !batch_ && !stream_; }
  [[nodiscard]] const comm_handle& comm() const { return *comm_; }

 private:
  nb::object make_described(rondo_c::call_args& args, auto describe_call);
  nb::object start(std::list<operands>& buffers, auto action);
  void describe(rondo_c::call_args& args, operands& held, nb::handle in, nb::handle out, nb::handle op) const;
  [[nodiscard]] std::optional<gpu_place> gpu_of(const operands& held) const;
  rondo_status on_target(rondo_communicator* world, rondo_c::call_kind kind, const operands& held, auto action);
  void settle_orders(const rondo_c::call_args& args, operands& held, nb::handle in, const array& output) const;
  rondo_status issue_with_markers(rondo_communicator* target, const rondo_c::call_args& args, const operands& held,
                                  const rondo_mode& mode, pending_call& started) const;
  rondo_status use_batch(rondo_communicator* target, bool on_gpu);
  rondo_status add_to_batch(rondo_communicator* target, const rondo_c::call_args& args);
  rondo_status add_leading_barriers(rondo_communicator* target);
  rondo_status add_lone_barriers(rondo_communicator* world);

  std::shared_ptr<comm_handle> comm_;
  double timeout_;
  bool async_;
  stream_choice stream_;
  std::list<operands> batched_;
  std::shared_ptr<std::list<operands>> prepared_;  // in their place, once the batch has been prepared
  owned<rondo_batch> batch_{nullptr, rondo_batch_destroy};
  bool batch_on_gpu_ = false;
  std::size_t batched_collectives_ = 0;
  std::size_t leading_barriers_ = 0;  // that wait for the batch's first array
};

}  // namespace rondo_python
