// Where an executor's buffers lie, if not in host memory, and who folds and copies there.
#pragma once

#include <cstdint>
#include <rondo/core/coll_args.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/transport/policy.hpp>
#include <span>

namespace rondo::detail {

// Its folds and copies take effect in order, by the next `before_round` at the latest.
class exec_backend {
 public:
  virtual os::mapping allocate_scratch(std::size_t bytes) = 0;
  virtual void fold(const reducer& op, const fold_task& task) = 0;
  virtual void copy(const copy_args& what) = 0;

  // Before a lane's round is posted, its `receives` first, and after it has ended.
  virtual void before_round(std::size_t lane, std::span<transport::transfer> round, std::size_t receives) = 0;
  virtual void after_round(std::size_t lane) = 0;

 protected:
  ~exec_backend() = default;
};

struct venue {
  exec_backend* shop = nullptr;  // null for the host
  std::uint32_t first_tag = 0;   // of its lanes' queues
};

}  // namespace rondo::detail
