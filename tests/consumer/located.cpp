// It includes nothing of hwloc's, UCX's or libfabric's: their targets do that.
#include <cstdlib>
#include <rondo/rondo.hpp>

int main() try {
  ::setenv("HWLOC_SYNTHETIC", "package:1 core:1024 pu:1", 1);
  const bool offered = rondo::detail::spell_networks() == ", ucx, ofi";
  return offered && rondo::communicator{}.locality().package == 0 ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
