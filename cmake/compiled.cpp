// The one source of the CMake target rondo::compiled.
#include <rondo/implementation.hpp>
