// The check that a registration cache notices munmap. One that does not moves the old pages, and raises no error.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <span>
#include <stdexcept>

namespace test {

// Maps new pages at one address several times, and has `broadcast` copy rank 0's each time.
inline void broadcast_remapped_buffers(int rank, const std::function<void(std::span<char>)>& broadcast) {
  constexpr std::size_t bytes = 512 << 10;
  static char* address = reinterpret_cast<char*>(0x2000'0000'0000);  // NOLINT(*-int-to-ptr): far from all else
  address += 1 << 30;
  for (char round = 1; round <= 3; ++round) {
    if (::mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != address)
      throw std::runtime_error{"cannot map a buffer at the same address"};
    const std::span data{address, bytes};
    std::ranges::fill(data, rank == 0 ? round : char{0});
    broadcast(data);
    if (std::ranges::count(data, round) != std::ssize(data)) throw std::runtime_error{"a remapped buffer is wrong"};
    ::munmap(address, bytes);
  }
}

}  // namespace test
