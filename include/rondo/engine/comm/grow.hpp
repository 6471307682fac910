// Makes a communicator of another's members and the newcomers that are waiting. tests/model/grow.pml is a model of it.
//
//   1. An allreduce finds the sponsor: the lowest rank with a queue. Usually there is none, and the call ends here.
//   2. Members and newcomers start a new job, with its own control thread and transport. It is only tentative.
//   3. The members agree on whether all of them have managed. If not, they discard it and keep the old communicator.
//   4. They agree once more, which shows that no quorum of them can still decide otherwise.
//   5. A barrier in the new job tells the newcomers that they are in.
//
// Newcomers have no vote in steps 3 and 4. Otherwise a member that is cut off could form a quorum with them, while the
// other members go on without it.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <rondo/engine/comm/open.hpp>
#include <rondo/engine/comm/shrink.hpp>
#include <rondo/launch/admission/invitation.hpp>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// Collective. Returns the communicator's size if nobody has a queue, and -1 if some rank is not open.
inline int find_sponsor(comm_impl& comm) {
  const auto least = [](const fold_task& task, const void* /*callable*/) {
    if (task.count == 0) return;
    int result = max_ranks;
    for (const operand& source : task.sources) {
      int value = 0;
      std::memcpy(&value, source.data, sizeof value);
      result = std::min(result, value);
    }
    for (std::byte* const out : {task.out, task.mirror})
      if (out != nullptr) std::memcpy(out, &result, sizeof result);
  };
  int sponsor = -1;
  if (comm.admission) sponsor = comm.admission->has_queue() ? comm.rank() : comm.size();
  auto* const bytes = reinterpret_cast<std::byte*>(&sponsor);
  comm.dispatch_internal<collective::allreduce>({.kind = collective::allreduce,
                                                 .in = bytes,
                                                 .out = bytes,
                                                 .count = 1,
                                                 .element_size = sizeof sponsor,
                                                 .fold = {least, nullptr, sizeof sponsor}});
  return sponsor;
}

// The members' agreements. They run on a communicator of their own, which moves no data, so that they cannot be mixed
// up with those of a member that has already gone on to `shrink`.
class member_vote {
 public:
  explicit member_vote(const comm_impl& old) : job_{*old.job()}, members_{state_for(old)} {
    if (job_.control) job_.control->add_comm(*members_);
  }
  member_vote(const member_vote&) = delete;
  member_vote& operator=(const member_vote&) = delete;
  ~member_vote() {  // NOLINT(bugprone-exception-escape): only without memory
    if (job_.control) job_.control->remove_comm(members_);
  }

  // Throws on a rank that is dropped, or has no quorum.
  agreement decide(bool ready, const std::function<void()>& interrupted) {
    agreement_wait round{job_.config, job_.control.get(), members_, "grow"};
    return round.decide(0, !ready, interrupted);
  }

 private:
  // The id has its top bit set, as a shrink's has.
  static std::shared_ptr<comm_state> state_for(const comm_impl& old) {
    const comm_state& comm = *old.state();
    const std::uint64_t id = hash_combine(hash_combine(scramble(comm.id), comm.calls.current().signature), 0);
    return std::make_shared<comm_state>(old.job()->peers(), id | (std::uint64_t{1} << 63), comm.members(), comm.rank);
  }

  const job_context& job_;
  std::shared_ptr<comm_state> members_;
};

// Collective over the members. It ends when all know each other's addresses and the newcomers'. The result is null if a
// newcomer may not know them, since the members would dial it in vain.
[[gnu::cold]] inline std::shared_ptr<job_context> meet_newcomers(comm_impl& old, int sponsor, invitation& invited,
                                                                 const std::vector<std::string>& newcomers) {
  const job_context& job = *old.job();
  bool all_have_table = false;
  const auto exchange = [&](const settings& /*config*/, const std::string& own_info) {
    std::vector<std::string> all = old.allgather_string(own_info);
    all.insert(all.end(), newcomers.begin(), newcomers.end());
    if (old.rank() == sponsor) all_have_table = invited.send_table(all);
    all_have_table = !old.broadcast_string(all_have_table ? "yes" : "", sponsor).empty();
    return exchange_result{std::move(all), old.admission->key};
  };
  auto larger = std::make_shared<job_context>(job_description{.rank = old.rank(),
                                                              .size = old.size() + static_cast<int>(newcomers.size()),
                                                              .launcher = job.description.launcher,
                                                              .one_host = false,
                                                              .exchange = exchange,
                                                              .meeting_point = job.description.meeting_point,
                                                              .has_ticket_key = true},
                                              rank_setup{job.config, job.factory, job.gpu});
  larger->description.exchange = {};
  larger->world->health.tentative = true;
  return all_have_table ? larger : nullptr;
}

// The larger communicator while it may still be discarded. The newcomers are then told, since they wait in a barrier.
class tentative_comm {
 public:
  // Collective over members and newcomers.
  [[gnu::cold]] tentative_comm(const comm_impl& old, const std::shared_ptr<job_context>& job) {
    try {
      comm_ = std::make_unique<comm_impl>(job);
      comm_->admission = old.admission;
      set_up_device(*comm_, old);
      comm_->guarded([&] { ticket_ = make_ticket(*comm_); });
    } catch (const error& problem) {
      if (!job->world->health.failed()) throw;
      failure_ = problem;
    }
    job->world->health.tentative = false;
  }
  tentative_comm(const tentative_comm&) = delete;
  tentative_comm& operator=(const tentative_comm&) = delete;
  ~tentative_comm() {  // NOLINT(bugprone-exception-escape): only without memory
    if (comm_) comm_->abort_internally("the members have not all come through grow");
  }

  [[nodiscard]] const std::optional<error>& failure() const { return failure_; }

  // If a rank is lost from here on, the result's first call fails, and the program shrinks it.
  std::unique_ptr<comm_impl> commit(int members) {
    comm_->parent = parent_info::after_growing(members, comm_->size());
    succeeds(*comm_, [&] { comm_->guarded([&] { comm_->dispatch_internal<collective::barrier>({}); }); });
    if (!comm_->state()->health.failed()) ticket_file::write(comm_->job()->config, ticket_);
    return std::move(comm_);
  }

 private:
  std::unique_ptr<comm_impl> comm_;
  std::string ticket_;
  std::optional<error> failure_;
};

// Returns null if no newcomer has come through.
[[gnu::cold]] inline std::unique_ptr<comm_impl> admit_newcomers(comm_impl& old, int sponsor) {
  const settings& config = old.job()->config;
  const auto throw_if_aborted = [&, aborts = old.aborts()] {
    if (config.user_options.stop.stop_requested() || old.aborts() != aborts)
      blame(old.rank(), errc::aborted, old.state()->name(old.rank()), " was aborted during grow");
  };
  const setup_scope shown{old, "grow"};
  invitation invited;
  if (old.rank() == sponsor) invited = {old.admission->take_queue(), static_cast<std::size_t>(max_ranks - old.size())};
  const std::string lists = old.broadcast_string(
      wire::pack_list(invited.peer_infos(old.size())) + wire::pack_list(invited.silent()), sponsor);
  wire::reader in{lists};
  const std::vector<std::string> newcomers = in.strings();
  old.admission->dismiss(in.strings());
  if (newcomers.empty()) return nullptr;

  // Every member has made `vote` before any has finished the exchange. So one that does not know it has given up.
  member_vote vote{old};
  const std::shared_ptr<job_context> job = meet_newcomers(old, sponsor, invited, newcomers);
  if (!job) return nullptr;
  tentative_comm larger{old, job};
  old.may_be_replaced = !larger.failure();
  const agreement first = vote.decide(!larger.failure(), throw_if_aborted);
  const std::vector<int> missing = first.excluded_members();
  if (missing.empty() && first.with(agreement::setup_failed).empty()) {
    vote.decide(true, throw_if_aborted);
    old.may_be_replaced = false;
    return larger.commit(old.size());
  }
  old.may_be_replaced = false;
  if (!missing.empty())
    old.waiter().throw_root_cause({errc::peer_lost, text(rank_list(missing), " went missing during grow"), missing});
  if (larger.failure() && old.rank() == first.with(agreement::setup_failed).front())
    config.log(log_level::warning, text("the job goes on without its newcomers: ", larger.failure()->message()));
  return nullptr;
}

inline std::unique_ptr<comm_impl> grow_comm(comm_impl& comm, std::source_location where) {
  comm.drain_async();
  int sponsor = 0;
  std::unique_ptr<comm_impl> larger;
  comm.perform({.kind = collective::grow}, where, 0, [&] {
    sponsor = find_sponsor(comm);
    if (sponsor >= 0 && sponsor < comm.size()) larger = admit_newcomers(comm, sponsor);
  });
  if (sponsor < 0) comm.reject(text("grow", to_string(where), ": the communicator is not open; call open() first"));
  return larger;
}

}  // namespace rondo::detail
