// Python's Accumulator class, and the sum and dot product of a distributed array.
#pragma once

#include <cstdint>
#include <utility>

#include "calls.hpp"

namespace rondo_python {

class accumulator {
 public:
  accumulator(std::int64_t first_part, std::int64_t all_parts);

  void reset(std::int64_t first_part, std::int64_t all_parts);
  void add(nb::handle part, stream_choice stream);
  [[nodiscard]] std::uint64_t added() const;

  // It returns None or a request.
  nb::object allreduce(calls& self, nb::handle out, nb::handle op);

  std::int64_t first = 0, total = 0;

 private:
  class use;

  owned<rondo_accumulator> handle_{nullptr, rondo_accumulator_destroy};
  array_order order_ = c_order;  // of this step's parts
  bool busy_ = false;
};

// The type rondo.Accumulator. Comparing with it costs an allreduce of an array next to nothing.
inline PyTypeObject* accumulator_type = nullptr;

void define_accumulator(nb::module_& module, nb::class_<calls>& cls);

}  // namespace rondo_python
