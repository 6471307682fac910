// Runs each test in a process of its own, because one that has used a GPU cannot fork ranks that do.
//
//   gpu-checks [WORDS]    only those whose names or tags hold WORDS
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <rondo/rondo.hpp>
#include <string>

#include "support/bare.hpp"

int main(int argc, char** argv) try {
  int ran = 0;
  int failed = 0;
  for (const test::bare_test& t : test::bare_test::all()) {
    if (argc > 1 && (std::string{t.name} + t.tags).find(argv[1]) == std::string::npos) continue;
    const auto start = std::chrono::steady_clock::now();
    const int status = rondo::spawn(1, [&](const rondo::job& /*job*/) {
      ::alarm(60);
      t.body();
    });
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::printf("%s %5.1f s  %s\n", status == 0 ? "passed" : "FAILED", took.count(), t.name);
    std::fflush(stdout);
    ++ran;
    failed += status != 0 ? 1 : 0;
  }
  std::printf("%d of %d passed\n", ran - failed, ran);
  return ran != 0 && failed == 0 ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
