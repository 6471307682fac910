// rondo-bench tune: times every algorithm against the automatic choice, and writes a table of those that win.
#pragma once

#include <rondo/api.hpp>

#include "flags.hpp"

namespace bench {

int tune(const rondo::job& job, const rondo::options& options, const flags& config);

}  // namespace bench
