#include "total.hpp"

float total(rondo::communicator& world, float mine) { return world.allreduce(mine); }
