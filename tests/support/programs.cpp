#include "support/programs.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace test {

std::vector<program_result> run_programs(int size, const std::function<void(const rondo::job&)>& body) {
  struct record {
    int status = -1;
    std::array<char, 8192> errors{};
  };
  const shared<std::array<record, 16>> records;
  rondo::spawn(size, [&](const rondo::job& job) {
    const int errors = ::memfd_create("errors", 0);
    const pid_t rank = ::fork();
    if (rank == 0) {
      ::dup2(errors, STDERR_FILENO);
      ::alarm(100);
      try {
        body(job);
      } catch (const std::exception& problem) {
        std::fprintf(stderr, "threw %s\n", problem.what());
        ::_exit(99);
      }
      std::exit(0);
    }
    int raw = 0;
    record& mine = records->at(static_cast<std::size_t>(job.rank()));
    expect(::waitpid(rank, &raw, 0) == rank && ::pread(errors, mine.errors.data(), mine.errors.size() - 1, 0) >= 0);
    mine.status = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
  });
  std::vector<program_result> results;
  for (const record& r : std::span{*records}.first(static_cast<std::size_t>(size)))
    results.push_back({r.status, r.errors.data()});
  return results;
}

std::string all_errors(const std::vector<program_result>& results) {
  std::string all;
  for (const program_result& r : results) all += r.errors;
  return all;
}

void require_quiet_success(const program_result& result) {
  REQUIRE(result.errors.empty());
  REQUIRE(result.status == 0);
}

void require_quiet_success(const std::vector<program_result>& results) {
  INFO(all_errors(results));
  for (const program_result& r : results) require_quiet_success(r);
}

}  // namespace test
