// It includes nothing of hwloc's: the target rondo::hwloc does that.
#include <cstdlib>
#include <rondo/rondo.hpp>

int main() try {
  ::setenv("HWLOC_SYNTHETIC", "package:1 core:1024 pu:1", 1);
  return rondo::communicator{}.locality().package == 0 ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
