// It has only the interface, and gets the engine from the target rondo::compiled.
#include <cstdio>
#include <rondo/api.hpp>

int main() try {
  rondo::communicator world;
  std::printf("the sum is %d\n", world.allreduce(world.rank() + 1));
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
