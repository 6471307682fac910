// What a communicator sees of its GPU. Only a program that uses one compiles what is behind this.
#pragma once

#include <string>

namespace rondo::detail {

class attachment {
 public:
  attachment() = default;
  attachment(const attachment&) = delete;
  attachment& operator=(const attachment&) = delete;
  virtual ~attachment() = default;

  [[nodiscard]] virtual std::string describe() const = 0;

  // Fails the communicator if a kernel has found a reason to.
  virtual void audit() = 0;

  // Before the communicator ends: lets the host catch up with calls that the device has finished.
  virtual void settle() noexcept = 0;
};

}  // namespace rondo::detail
