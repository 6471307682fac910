// What a communicator and its requests ask of the async queue. Behind this interface, a header-only program that makes
// no async call does not compile the queue.
#pragma once

#include <memory>
#include <rondo/control/comm_state.hpp>
#include <rondo/os/fork_safety.hpp>
#include <source_location>
#include <utility>

namespace rondo::detail {

struct pending_ops;

class async_interface {
 public:
  explicit async_interface(std::shared_ptr<comm_state> comm) : state{std::move(comm)} {}
  async_interface(const async_interface&) = delete;
  async_interface& operator=(const async_interface&) = delete;
  virtual ~async_interface() = default;

  virtual std::size_t pending_messages() = 0;
  virtual void skip(std::source_location where) = 0;  // queues a refused call, which only takes its number
  virtual void finish_collectives() = 0;
  virtual void finish_all() = 0;
  virtual void shut_down() = 0;  // aborts the communicator if any call is still pending

  // Any thread may call these three, also after the communicator is gone.
  virtual void wait(const std::shared_ptr<pending_ops>& ops) = 0;
  virtual void drop(const std::shared_ptr<pending_ops>& ops, bool unwinding) = 0;  // their request is being destroyed
  virtual bool runs_on_this_thread() = 0;

  const std::shared_ptr<comm_state> state;
  const os::fork_guard fork_guard;
};

}  // namespace rondo::detail
