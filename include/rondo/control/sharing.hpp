// Making one piece of memory for some ranks of a host. It is collective among them.
#pragma once

#include <cstdint>
#include <rondo/control/monitor.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/os/socket.hpp>
#include <span>

namespace rondo::detail {

// The memory that one communicator's ranks have shared so far.
class sharing {
 public:
  sharing(monitor& control, const group& members) : control_{control}, members_{members} {}

  // The first of `ranks` creates it and hands its descriptor to each that calls. It starts as zeros. The wait ends if
  // `caller` fails: that is the communicator whose call this is.
  [[gnu::cold]] os::descriptor share(std::span<const int> ranks, std::size_t bytes, const group& caller) {
    const std::uint64_t ticket = roll_in(scramble(members_.id), ++made_);
    wire::connection line;
    const auto connected = [&] { return static_cast<bool>(line = control_.take(wire::purpose::memory, ticket)); };
    os::descriptor memory;
    if (ranks.front() == members_.rank) {
      memory = os::create_memory(bytes);
      for (std::size_t served = 1; served < ranks.size(); ++served) {
        control_.await(caller, connected);
        os::parcel{}.send(line.socket, memory);
      }
    } else {
      control_.dial({.why = wire::purpose::memory, .peer = members_.in_job(ranks.front()), .ticket = ticket});
      control_.await(caller, connected);
      const auto received = [&] { return static_cast<bool>(memory = os::parcel{}.receive(line.socket)); };
      control_.await(caller, received, line.socket);
    }
    return memory;
  }

 private:
  monitor& control_;
  const group& members_;
  std::uint64_t made_ = 0;
};

}  // namespace rondo::detail
