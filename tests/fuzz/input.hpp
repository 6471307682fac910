// Splits a fuzzer's input into bytes and strings. Once it is exhausted, bytes are zero and strings are empty.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <rondo/os/socket.hpp>
#include <string_view>

namespace fuzz {

class input {
 public:
  input(const std::uint8_t* data, std::size_t size) : rest_{reinterpret_cast<const char*>(data), size} {}

  explicit operator bool() const { return !rest_.empty(); }

  std::string_view take(std::size_t bytes) {
    const std::string_view first = rest_.substr(0, bytes);
    rest_.remove_prefix(first.size());
    return first;
  }
  unsigned byte() { return rest_.empty() ? 0 : static_cast<unsigned char>(take(1)[0]); }
  std::string_view piece() { return take(byte()); }

 private:
  std::string_view rest_;
};

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline std::array<rondo::detail::os::descriptor, 2> socket_pair() {
  using rondo::detail::os::descriptor;
  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {descriptor::from([&] { return ends[0]; }), descriptor::from([&] { return ends[1]; })};
}

}  // namespace fuzz
