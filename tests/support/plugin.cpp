// A shared object with a copy of rondo of its own, for the program that loads it to hand a communicator to.
#include <array>
#include <rondo/api.hpp>

extern "C" [[gnu::visibility("default")]] int use_communicator(rondo::communicator& world,
                                                               rondo::shared_array<int>& array) {
  std::array data{1};
  world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
  world.async().allreduce(data).wait();
  array = world.allocate<int>(9999);
  return data[0];
}
