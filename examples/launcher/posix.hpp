// Checking the results of system calls, owning a file descriptor, and naming this host.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <string>
#include <system_error>
#include <utility>

namespace launcher {

template <class Result>
Result check(Result result, const std::string& action) {
  if (result < 0) throw std::system_error{errno, std::generic_category(), "cannot " + action};
  return result;
}

inline std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  check(::gethostname(name.data(), name.size()), "read the host's name");
  return name.data();
}

class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int fd) : fd_{fd} {}
  descriptor(descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
  descriptor& operator=(descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace launcher
