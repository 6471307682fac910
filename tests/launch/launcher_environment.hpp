// Sets the environment variables that a launcher would, and shows what job::detect makes of them.
#pragma once

#include <list>
#include <rondo/launch/job_description.hpp>
#include <string>

#include "support/ranks.hpp"

namespace test {

// Sets each NAME=value in `assignments`, which are separated by spaces, for as long as it lives.
class environment {
 public:
  explicit environment(const std::string& assignments) {
    for (const std::string_view word : rondo::detail::split(assignments, ' ')) {
      if (word.empty()) continue;
      const std::string& name = names_.emplace_back(word.substr(0, word.find('=')));
      set_.emplace_back(name.c_str(), std::string{word.substr(name.size() + 1)});
    }
  }

 private:
  std::list<std::string> names_;
  std::list<variable> set_;
};

// "rank/size launcher", with a dot after the size for a job known to be on one host.
inline std::string detected(const std::string& variables) {
  const environment given{variables};
  const rondo::job job = rondo::job::detect();
  const rondo::detail::job_description& found = rondo::detail::job_access::describe(job);
  return text(job.rank(), "/", job.size(), found.one_host ? ". " : " ", found.launcher);
}

}  // namespace test
