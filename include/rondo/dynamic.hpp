// The header that language bindings include for rondo::dynamic, with the engine. api/dynamic.hpp has the types.
#pragma once

#include <rondo/rondo.hpp>  // IWYU pragma: export
