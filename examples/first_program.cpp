#include <cstdio>
#include <rondo/rondo.hpp>
#include <vector>

int main() {
  rondo::communicator world;  // joins the job that started this process
  std::vector<float> gradient(1'000'000, static_cast<float>(world.rank()));
  world.allreduce(gradient, rondo::avg);
  std::printf("rank %d of %d has the average %g\n", world.rank(), world.size(), gradient[0]);
}
