// rondo in the comparison, with default options.
#include <rondo/api.hpp>

#include "timing_loop.hpp"

namespace {

struct rondo_world : rondo::communicator {
  static auto vector(std::size_t elements) { return std::vector<float, rondo::allocator<float>>(elements); }
};

}  // namespace

int main(int argc, char** argv) { return compare::run_main<rondo_world>(argc, argv); }
