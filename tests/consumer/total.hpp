#pragma once

#include <rondo/rondo.hpp>

float total(rondo::communicator& world, float mine);
