// What a communicator sees of its GPU. Only a program that uses one compiles what is behind this.
#pragma once

#include <string>

namespace rondo::detail {

class device_backend {
 public:
  device_backend() = default;
  device_backend(const device_backend&) = delete;
  device_backend& operator=(const device_backend&) = delete;
  virtual ~device_backend() = default;

  [[nodiscard]] virtual std::string describe() const = 0;

  // Each fails the communicator if it finds a reason: one in what the kernels have said, the other by asking the
  // vendor, which a thread may not do while it runs a call's turn.
  virtual void audit() = 0;
  virtual void probe() = 0;

  // Whether a call on a stream has failed, and the program has been given no error.
  [[nodiscard]] virtual bool has_unreported_failure() const = 0;

  // Before the barrier that closes the communicator, since memory must outlive its peers' view of it.
  virtual void unmap_peers() = 0;

  // Before the communicator ends: lets the host catch up with calls that the device has finished, and decides what
  // becomes of the streams of the others.
  virtual void settle() noexcept = 0;
};

}  // namespace rondo::detail
