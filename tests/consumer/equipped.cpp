// It includes nothing of hwloc's, UCX's or libfabric's: their targets do that.
#include <cstdio>
#include <cstdlib>
#include <rondo/rondo.hpp>

#include "total.hpp"

int main() try {
  ::setenv("HWLOC_SYNTHETIC", "package:1 core:1024 pu:1", 1);
  rondo::communicator world;
  if (rondo::detail::registered_network_names() != ", ucx, ofi" || world.locality().package != 0) return 1;
  std::printf("the sum is %g\n", total(world, world.allreduce(static_cast<float>(world.rank() + 1), rondo::avg)));
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
