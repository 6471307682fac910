#include "support/command.hpp"

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace test {

shell_result shell(const std::string& script) {
  ::setenv("PROGRAMS", PROGRAM_DIRECTORY, 1);
  ::setenv("SCRIPT", script.c_str(), 1);
  for (const char* misleads_nproc : {"OMP_NUM_THREADS", "OMP_THREAD_LIMIT"}) ::unsetenv(misleads_nproc);
  const char* const wrapper =
      R"(here=$(mktemp -d) && cd "$here" && PATH=$PROGRAMS:$PATH bash -c "$SCRIPT" 2>&1 </dev/null
                                 status=$?; rm -rf "$here"; exit $status)";
  FILE* const pipe = ::popen(wrapper, "r");  // NOLINT(*-command-processor)
  if (pipe == nullptr) throw std::runtime_error{"cannot start a shell"};
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  const int raw = ::pclose(pipe);
  return {WEXITSTATUS(raw), output};
}

std::string output_of(const std::string& script, int status) {
  const shell_result result = shell(script);
  INFO(script << "\n" << result.output);
  REQUIRE(result.status == status);
  return result.output;
}

}  // namespace test
