// It includes nothing of hwloc's, UCX's or libfabric's: their targets do that.
#include <cstdlib>
#include <rondo/rondo.hpp>

static_assert(rondo::transport_policy<rondo::transport::ucx> && rondo::transport_policy<rondo::transport::ofi>);

int main() try {
  ::setenv("HWLOC_SYNTHETIC", "package:1 core:1024 pu:1", 1);
  return rondo::communicator{}.locality().package == 0 ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
