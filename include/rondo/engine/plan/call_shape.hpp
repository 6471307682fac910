// All that the selector knows about a call. Calls of the same shape get the same plan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/core/coll_args.hpp>

namespace rondo::detail {

// Where the buffers lie. In a communicator of both CPU and GPU ranks, the program's calls count as `gpu` on all.
enum class call_source : std::uint8_t { host, gpu };

struct call_shape {
  static call_shape of(const coll_args& args, call_source source, bool has_allocations = false) {
    return {args.kind, source, args.pairwise, has_allocations, args.count, args.element_size, args.fold.partial_size,
            args.codec};
  }

  [[nodiscard]] std::size_t bytes() const { return count * element_size; }

  bool operator==(const call_shape&) const = default;

  collective kind = collective::refused;
  call_source source = call_source::host;
  bool pairwise = false;         // an alltoallv, gatherv or scatterv, whose `count` differs from rank to rank
  bool has_allocations = false;  // `allocate` has made arrays in that memory, so the buffers may lie in them
  std::size_t count = 0;         // elements of the vector, or of the longest share
  std::size_t element_size = 1;
  std::size_t partial_size = element_size;  // of an element of a partial result
  rondo::codec codec = codec::none;
};

}  // namespace rondo::detail
