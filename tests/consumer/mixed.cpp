// A program with each kind of file. This one has only the interface, total.cpp has the header-only library, and
// implementation.cpp has the engine.
#include <cstdio>
#include <rondo/api.hpp>

#include "total.hpp"

int main() try {
  rondo::communicator world;
  world.barrier();
  std::printf("the sum is %g\n", total(world, static_cast<float>(world.rank() + 1)));
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
