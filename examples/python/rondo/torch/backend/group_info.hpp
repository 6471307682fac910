// What a group's errors say about it, and the record of its first failure.
#pragma once

#include <algorithm>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "errors.hpp"

namespace rondo_torch {

// One call, as errors and the profiler name it.
struct call_info {
  const char* name;
  const rondo_c::call_site* site;
  double timeout;  // in seconds, or 0 for the communicator's
  std::uint64_t errors_before = call_error::raised;

  [[nodiscard]] std::string to_string() const {
    if (site == nullptr) return name;
    const std::string file = site->file;
    return c10::str(name, " at ", file.substr(file.rfind('/') + 1), ":", site->line);
  }
};

class group_info {
 public:
  group_info(std::vector<int> members, std::string name) : global_ranks{std::move(members)}, name_{std::move(name)} {}

  void set_description(const std::string& description) {
    const std::scoped_lock guard{lock_};
    description_ = description;
  }

  [[nodiscard]] call_error explain(const library_error& problem, const call_info& call) const {
    std::vector<int> at_fault = problem.members;
    for (int& rank : at_fault) rank = global_ranks.at(static_cast<std::size_t>(rank));
    std::ranges::sort(at_fault);
    const std::scoped_lock guard{lock_};
    const bool is_described = !description_.empty() && description_ != "undefined";
    const bool is_timed = problem.status == RONDO_TIMEOUT && call.timeout != 0;
    return {problem.status,
            c10::str(problem.what(), "\nThis was ", call.to_string(),
                     is_timed ? c10::str(", with a timeout of ", call.timeout, " s,") : "", " in the process group \"",
                     name_, "\"", is_described ? " (" + description_ + ")" : "", "."),
            at_fault};
  }

  void note_spoilt_output(const call_info& call) {
    const std::scoped_lock guard{lock_};
    if (!first_failed_) first_failed_ = call;
  }

  // A refused call does not count, since the group may go on after one.
  void note_error(const library_error& problem, const call_info& call) {
    if (problem.status == RONDO_INVALID_ARGUMENT) return;
    call_error explained = explain(problem, call);
    const std::scoped_lock guard{lock_};
    if (!first_error_) first_error_.emplace(std::move(explained));
  }

  void throw_first_error() const {
    const std::scoped_lock guard{lock_};
    if (first_error_) throw call_error{*first_error_};
  }

  // A call that has spoilt an output, if the program has got no error since it made it. One that has is recovering.
  [[nodiscard]] std::optional<call_info> unseen_failure() const {
    const std::scoped_lock guard{lock_};
    return first_failed_ && first_failed_->errors_before == call_error::raised ? first_failed_ : std::nullopt;
  }

  const std::vector<int> global_ranks;

 private:
  mutable std::mutex lock_;  // guards all below
  std::string name_, description_;
  std::optional<call_info> first_failed_;
  std::optional<call_error> first_error_;
};

}  // namespace rondo_torch
