// Registered copies of the fragments that cannot be registered where they are. The registration cache of verbs asks for
// write access whatever the use, so it refuses read-only memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <rondo/transport/ofi/domain.hpp>
#include <vector>

namespace rondo::detail::ofi {

class staging_pool {
 public:
  explicit staging_pool(domain& memory) : domain_{memory} {}

  // Calls `use` with the buffer, and again with a copy if that fails with FI_EFAULT. The copy is `user`'s until
  // `release`. Both this and `use` return libfabric's result code.
  ssize_t with_registrable(const tagged_buffer& buffer, const fabric_request& user, auto use) {
    const ssize_t result = use(buffer);
    return result == -FI_EFAULT && buffer.where.on_host() ? with_copy(buffer, user, use) : result;
  }

  void release(const fabric_request& user) {
    for (staging_buffer& each : buffers_)
      if (each.user == &user) each.user = nullptr;
  }

 private:
  static constexpr int max_in_use = 4;  // the copies are in locked memory

  struct staging_buffer {
    std::byte* data;
    std::size_t bytes;
    const fabric_request* user;  // null while it is free
  };

  [[gnu::noinline]] ssize_t with_copy(const tagged_buffer& buffer, const fabric_request& user, auto use) {
    if (std::ssize(buffers_) - std::ranges::count(buffers_, nullptr, &staging_buffer::user) >= max_in_use)
      return -FI_EAGAIN;
    auto copy = std::ranges::find_if(
        buffers_, [&](const staging_buffer& each) { return each.user == nullptr && each.bytes >= buffer.bytes; });
    if (copy == buffers_.end()) {
      const std::size_t bytes = std::bit_ceil(buffer.bytes);
      try {
        copy = buffers_.insert(copy, {domain_.allocate(bytes), bytes, nullptr});
      } catch (const error&) {
        return -FI_ENOMEM;  // which fails this message, and not the call that happens to be polling
      }
    }
    std::memcpy(copy->data, buffer.data, buffer.bytes);
    const ssize_t result = use(tagged_buffer{buffer.tag, copy->data, buffer.bytes});
    if (result == 0) copy->user = &user;
    return result;
  }

  domain& domain_;
  std::vector<staging_buffer> buffers_;
};

}  // namespace rondo::detail::ofi
