// Creates shared memory for some ranks of a host, by passing a descriptor over Unix sockets. It is collective among
// them.
#pragma once

#include <cstdint>
#include <rondo/control/control_thread.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/os/socket.hpp>
#include <span>

namespace rondo::detail {

// One for each communicator. It numbers the calls, so that all ranks give each the same connection id.
class shm_bootstrap {
 public:
  shm_bootstrap(control_thread& control, const comm_state& comm) : control_{control}, comm_{comm} {}

  // The first of `ranks` creates the memory, which starts as zeros, and sends its descriptor to each of the others.
  // `caller` is the communicator whose call this is, such as the parent in a split. Its failure ends the wait.
  // `numa_nodes` places equal parts of the memory. The creator does that, since any rank may be first to touch a page.
  [[gnu::cold]] os::descriptor share(std::span<const int> ranks, std::size_t bytes, const comm_state& caller,
                                     std::span<const int> numa_nodes = {}) {
    const std::uint64_t id = hash_combine(scramble(comm_.id), ++shared_so_far_);
    wire::connection connection;
    const auto connected = [&] {
      connection = control_.take(wire::purpose::memory, id);
      return static_cast<bool>(connection);
    };
    os::descriptor memory;
    if (ranks.front() == comm_.rank) {
      memory = os::create_memory(bytes);
      os::prefer_numa_nodes(memory, bytes, numa_nodes);
      for (std::size_t served = 1; served < ranks.size(); ++served) {
        control_.await(caller, connected);
        os::fd_message{}.send(connection.socket.descriptor(), memory);
      }
    } else {
      control_.dial({.purpose = wire::purpose::memory, .peer = comm_.in_job(ranks.front()), .id = id});
      control_.await(caller, connected);
      const auto received = [&] {
        memory = os::fd_message{}.receive(connection.socket.descriptor());
        return static_cast<bool>(memory);
      };
      control_.await(caller, received, connection.socket.descriptor());
    }
    return memory;
  }

 private:
  control_thread& control_;
  const comm_state& comm_;
  std::uint64_t shared_so_far_ = 0;
};

}  // namespace rondo::detail
