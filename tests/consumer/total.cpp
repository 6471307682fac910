#include "total.hpp"

#include <rondo/rondo.hpp>

float total(rondo::communicator& world, float mine) { return world.allreduce(mine); }
