// Ranks that end as whole programs do, for tests of what they print and of their exit status.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "support/ranks.hpp"

namespace test {

struct program_result {
  int status;          // 128 plus a signal, or 99 for an exception
  std::string errors;  // its stderr
};

// A rank whose `body` returns calls `exit(0)`. One that hangs gets SIGALRM.
std::vector<program_result> run_programs(int size, const std::function<void(const rondo::job&)>& body);

std::string all_errors(const std::vector<program_result>& results);

// The status is 0, and nothing went to stderr.
void require_quiet_success(const program_result& result);
void require_quiet_success(const std::vector<program_result>& results);

// Lets ranks of separate processes take turns.
class milestone {
 public:
  void reach() const { ++*count_; }
  void await(int times = 1) const {
    wait_until([&] { return *count_ >= times; });
  }

 private:
  shared<std::atomic<int>> count_;
};

}  // namespace test
