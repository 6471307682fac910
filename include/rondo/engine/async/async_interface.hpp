// What a communicator and a request see of async calls. Only a program that makes some compiles what is behind this.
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
  explicit async_interface(std::shared_ptr<comm_state> ranks) : members{std::move(ranks)} {}
  async_interface(const async_interface&) = delete;
  async_interface& operator=(const async_interface&) = delete;
  virtual ~async_interface() = default;

  virtual std::size_t pending_messages() = 0;
  virtual void skip(std::source_location where) = 0;  // a refused call
  virtual void finish_collectives() = 0;
  virtual void finish_all() = 0;
  virtual void shut_down() = 0;  // aborts the communicator if any is left

  // From any thread, also after the communicator is gone.
  virtual void wait(const std::shared_ptr<pending_ops>& calls) = 0;
  virtual void drop(const std::shared_ptr<pending_ops>& calls, bool unwinding) = 0;  // its request is destroyed
  virtual bool runs_on_this_thread() = 0;

  const std::shared_ptr<comm_state> members;
  const os::fork_guard born;
};

}  // namespace rondo::detail
