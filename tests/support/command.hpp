// Running the built programs as a user's shell would.
#pragma once

#include <string>

#include "support/catch.hpp"

namespace test {

struct shell_result {
  int status;
  std::string output;  // stdout and stderr
};

// The script runs in a fresh directory, with the programs on its path.
shell_result shell(const std::string& script);

// Requires that exit status.
std::string output_of(const std::string& script, int status = 0);

}  // namespace test
