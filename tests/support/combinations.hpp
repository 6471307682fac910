// Every pair of element type and built-in operator, behind function pointers.
#pragma once

#include <rondo/api.hpp>
#include <string>
#include <vector>

#include "support/oracle.hpp"

// combinations.cpp compiles every kernel, once for all tests.
extern template struct rondo::detail::kernel_table<rondo::device::cpu>;

namespace test {

struct combination {
  oracle::type type;
  oracle::op op;
  std::string name;
  std::size_t size, alignment, partial_size;
  rondo::dynamic::type element;
  rondo::dynamic::op operation;
  void (*allreduce)(rondo::communicator&, const std::byte* in, std::byte* out, std::size_t count);
  void (*kernel)(const rondo::detail::fold_task&, rondo::detail::cpu::isa);
};

const std::vector<combination>& combinations();

const combination& combination_of(oracle::type type, oracle::op op);

}  // namespace test
