// Shows rondo-status and the timeline that a rank is inside a shrink, a grow or a subgroup.
#pragma once

#include <rondo/engine/comm/comm_impl.hpp>
#include <string_view>

namespace rondo::detail {

class setup_scope {
 public:
  // `name` is a literal.
  setup_scope(comm_impl& comm, std::string_view name) : comm_{comm} {
    comm_.state()->calls.set_setup(setup_call{name, clock::now()});
    if (comm_.trace() != nullptr) comm_.trace()->begin_setup(name);
  }
  setup_scope(const setup_scope&) = delete;
  setup_scope& operator=(const setup_scope&) = delete;
  ~setup_scope() {
    comm_.state()->calls.set_setup({});
    if (comm_.trace() != nullptr) comm_.trace()->end_setup();
  }

 private:
  comm_impl& comm_;
};

}  // namespace rondo::detail
