// The definition of the C interface's request handle.
#pragma once

#include "boundary.hpp"

struct rondo_request {
  rondo::request pending;
};
