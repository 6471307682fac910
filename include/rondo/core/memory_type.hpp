// The memory type of a transfer's buffer: host memory, or that of a particular GPU.
#pragma once

#include <cstdint>

namespace rondo::transport {

struct residence {
  enum class memory : std::uint8_t { host, cuda, hip };

  memory in = memory::host;
  std::uint8_t device = 0;  // the GPU's number in this process

  [[nodiscard]] bool on_host() const { return in == memory::host; }
};

}  // namespace rondo::transport
