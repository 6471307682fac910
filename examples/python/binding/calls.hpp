// Every call, in whichever mode.
#pragma once

#include "comm_handle.hpp"

namespace rondo_python {

class calls {
 public:
  // A `timeout` of 0 is the communicator's.
  calls(std::shared_ptr<comm_handle> comm, double timeout, bool async, bool batched);

  // `in` and `out` may be null or None where this rank has no use for them. It returns None or a request.
  nb::object make(rondo_c::call_args args, nb::handle in, nb::handle out, nb::handle op = {});
  nb::object run_batch();

  // For one Python number, in place of an array.
  nb::object make_for_value(const rondo_c::call_args& args, nb::handle value, nb::handle op = {});

  // A collective's other arguments pass through here, so that a bad one takes the call's number too.
  template <class Value>
  Value argument(nb::handle given, const char* message_if_bad) {
    Value value{};
    if (!nb::try_cast(given, value)) refuse(rondo_c::call_kind::barrier, argument_error{message_if_bad});
    return value;
  }

 private:
  nb::object start(std::list<operands>& buffers, auto action);
  void describe(rondo_c::call_args& args, operands& held, nb::handle in, nb::handle out, nb::handle op) const;
  void refuse(rondo_c::call_kind kind, const argument_error& reason);

  std::shared_ptr<comm_handle> comm_;
  double timeout_;
  bool async_;
  std::list<operands> batched_;
  owned<rondo_batch> batch_{nullptr, rondo_batch_destroy};
};

}  // namespace rondo_python
