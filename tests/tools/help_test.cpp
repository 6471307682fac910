#include <rondo/core/version.hpp>

#include "support/command.hpp"

namespace test {

TEST_CASE("every tool has help with an example and a version, and refuses a mistyped flag", "[examples]") {
  const std::string tool =
      GENERATE("rondo-run", "rondo-bench", "rondo-doctor", "rondo-status", "rondo-simulate", "rondo-microbench");
  CHECK_THAT(output_of(tool + " --help"), says("xample: ") && says(tool + " "));
  CHECK(output_of(tool + " --version") == tool + " " + std::string{rondo::version} + "\n");
  CHECK_THAT(output_of(tool + " --hlep 2>&1 >/dev/null", 2), says("--hlep"));
  CHECK_THAT(output_of(tool + " --vers 2>&1 >/dev/null", 2), says("--vers"));
}

}  // namespace test
