// The operators that the program has made.
#pragma once

#include <optional>

#include "boundary.hpp"

namespace rondo_c {

inline constexpr rondo_op first_user_op = 1024;

std::optional<rondo::dynamic::user_op> find_user_op(rondo_op op);

}  // namespace rondo_c
