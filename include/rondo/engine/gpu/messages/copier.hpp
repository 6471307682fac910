// The interface through which a send or receive has its bytes copied on the GPU, or between the GPU and the host.
#pragma once

#include <cstdint>
#include <rondo/core/coll_args.hpp>

namespace rondo::detail::gpu {

// Which end of a copy is ordinary host memory.
enum class host_end : std::uint8_t { neither, source, target };

// Copies end in the order in which they were started. Its users hold the transport's lock, so nothing here may wait.
class copier {
 public:
  // Returns a ticket.
  virtual std::uint64_t start(const copy_args& copy, host_end on_host) = 0;
  [[nodiscard]] virtual bool has_done(std::uint64_t ticket) const = 0;

 protected:
  ~copier() = default;
};

}  // namespace rondo::detail::gpu
