// A job's identity, which keeps two jobs apart when both can reach the same rendezvous address or store. It guards
// against accidents, and is no authentication.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <rondo/wire/codec.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// A set of facts, such as "Slurm job: 12". Only the facts that both sides know are compared, because ssh or a container
// may hide the scheduler's variables from some ranks.
class job_identity {
 public:
  // Two identities agree on `subject` if they have one of `values` in common. Error messages show the first value and
  // the first line of the subject; further lines only make the subject more specific.
  void add(std::string subject, std::vector<std::string> values) {
    facts_.emplace(std::move(subject), std::move(values));
  }

  // The reason why `other` belongs to another job, or nothing if it may be this one.
  [[nodiscard]] std::optional<std::string> conflict_with(const job_identity& other) const {
    for (const auto& [subject, theirs] : other.facts_) {
      const auto ours = facts_.find(subject);
      if (ours != facts_.end() && std::ranges::find_first_of(theirs, ours->second) == theirs.end())
        return text("its ", subject.substr(0, subject.find('\n')), " is ", theirs.front(), ", not ",
                    ours->second.front());
    }
    return std::nullopt;
  }

  // Adds the facts of a rank that has no conflict, so that later ranks must agree with it too.
  void merge(const job_identity& accepted) {
    for (const auto& fact : accepted.facts_) {
      std::vector<std::string>& ours = facts_.insert(fact).first->second;
      std::erase_if(ours, [&](const std::string& value) { return std::ranges::count(fact.second, value) == 0; });
    }
  }

  [[nodiscard]] std::string pack() const {
    std::string out = wire::pack(facts_.size());
    for (const auto& [subject, values] : facts_) out += wire::pack(subject) + wire::pack_list(values);
    return out;
  }

  static job_identity read(wire::reader& in) {
    job_identity identity;
    for (std::size_t remaining = in.count(); remaining > 0; --remaining) {
      std::string subject = in.bytes();
      std::vector<std::string> values = in.strings();
      if (values.empty()) wire::reader::malformed();
      identity.add(std::move(subject), std::move(values));
    }
    return identity;
  }

 private:
  std::map<std::string, std::vector<std::string>> facts_;
};

// The error text for the rejected process, and for a job that then times out waiting for that rank.
inline std::string rejection_message(int rank, std::string_view conflict) {
  return text("a process that came as rank ", rank, " was refused, since it belongs to another job: ", conflict,
              "\nGive each job its own rendezvous or store. If they are meant to be one job, set RONDO_JOB_NAME to "
              "the same name on all ranks.");
}

}  // namespace rondo::detail
