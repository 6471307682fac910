#include "total.hpp"

int main() try {
  rondo::communicator world;
  return world.size() == 3 && total(world, 2) == 6 && world.allreduce(2.0F) == 6 ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
