// The interface through which a schedule runs on a device's memory: it supplies the scratch, the folds and the copies.
#pragma once

#include <cstddef>
#include <rondo/api/transport_policy.hpp>
#include <rondo/core/coll_args.hpp>
#include <rondo/os/memory.hpp>
#include <span>

namespace rondo::detail {

// Its folds and copies take effect in order, by the end of the next `before_round` at the latest.
class exec_backend {
 public:
  virtual os::mapping allocate_scratch(std::size_t bytes) = 0;
  virtual void fold(const reducer& op, const fold_task& task) = 0;
  virtual void copy(const copy_args& what) = 0;

  // These are called before a round's transfers are posted, and after they have ended. The first `receives` of `round`
  // are receives. `slot` tells the segments in flight apart, and is less than `pipeline_depth`.
  virtual void before_round(std::size_t slot, std::span<transport::transfer> round, std::size_t receives) = 0;
  virtual void after_round(std::size_t slot) = 0;

 protected:
  ~exec_backend() = default;
};

}  // namespace rondo::detail
