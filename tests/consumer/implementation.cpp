#include <rondo/implementation.hpp>
