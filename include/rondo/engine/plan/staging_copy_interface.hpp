// The interface through which a staged call copies between its buffers and a ring in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/plan/plan.hpp>
#include <span>

namespace rondo::detail {

// It owns the ring, and makes the copies in the order in which they were started.
class copy_engine {
 public:
  static constexpr std::size_t ring_bytes(int ranks) { return 2 * pipeline_depth * staging_slot_bytes(ranks); }

  // Takes at most two copies for each rank of the communicator. Returns a ticket to `await`; zero needs no waiting.
  virtual std::uint64_t start(std::span<const copy_args> copies) = 0;
  virtual void await(std::uint64_t ticket) = 0;
  virtual std::byte* ring() = 0;

 protected:
  ~copy_engine() = default;
};

}  // namespace rondo::detail
