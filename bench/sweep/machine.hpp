// The machine and the environment variables, which are saved with the results.
#pragma once

#include <map>
#include <string>

namespace bench {

// Of this host: its name, processor, cores and kernel, with the compiler, rondo's version and the time.
std::map<std::string, std::string> describe_machine();

// The variables that steer rondo, UCX and libfabric, without those that hold a key.
std::map<std::string, std::string> variables_in_effect();

}  // namespace bench
