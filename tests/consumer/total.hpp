#pragma once

#include <rondo/api.hpp>

float total(rondo::communicator& world, float mine);
