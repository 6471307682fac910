// Runs each test in a process of its own, because one that has used a GPU cannot fork ranks that do.
//
//   gpu-checks [WORDS]    only those whose names or tags hold WORDS
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <exception>
#include <string>

#include "support/bare.hpp"

namespace {

[[noreturn]] void run(const test::bare_test& t) try {
  ::alarm(60);
  t.body();
  ::_exit(0);
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  ::_exit(1);
}

bool passes(const test::bare_test& t) {
  const pid_t child = ::fork();
  if (child == 0) run(t);
  int status = 0;
  return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  int ran = 0;
  int passed = 0;
  for (const test::bare_test& t : test::bare_test::all()) {
    if (argc > 1 && (std::string{t.name} + t.tags).find(argv[1]) == std::string::npos) continue;
    const auto start = std::chrono::steady_clock::now();
    const bool well = passes(t);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::printf("%s %5.1f s  %s\n", well ? "passed" : "FAILED", took.count(), t.name);
    std::fflush(stdout);
    ++ran;
    passed += well ? 1 : 0;
  }
  std::printf("%d of %d passed\n", passed, ran);
  return ran != 0 && passed == ran ? 0 : 1;
}
