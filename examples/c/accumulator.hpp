// The definition of the C interface's accumulator handle.
#pragma once

#include "boundary.hpp"

struct rondo_accumulator {
  rondo::dynamic::accumulator impl;
};
