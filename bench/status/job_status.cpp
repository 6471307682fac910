#include "job_status.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "slowness.hpp"

namespace status_tool {
namespace {

using namespace rondo::detail;

// A rank's own answer outweighs silence, but one that has been dropped can still answer.
rank_state state_of(const job_answers& answers, int rank) {
  const auto said = answers.absent.find(rank);
  const absence::kind how = said != answers.absent.end() ? said->second.how : absence::kind::silent;
  if (how == absence::kind::dead) return rank_state::dead;
  if (how == absence::kind::dropped) return rank_state::dropped;
  if (answers.reports.contains(rank)) return rank_state::running;
  if (how == absence::kind::left) return rank_state::left;
  if (answers.stopped.contains(rank)) return rank_state::stopped;
  const auto is_in_job = [&](const auto& answer) { return !answers.absent.contains(answer.first); };
  const bool was_asked = answers.running.contains(rank) || std::ranges::any_of(answers.reports, is_in_job);
  return was_asked || said != answers.absent.end() ? rank_state::silent : rank_state::unknown;
}

// Whether `member` keeps others from finishing that call. A communicator that its report leaves out has no call under
// way.
bool is_late(const rank_status& member, std::uint64_t communicator, std::uint64_t call) {
  if (!member.report || member.state != rank_state::running) return true;
  const auto comm = std::ranges::find(member.report->comms, communicator, &comm_report::id);
  if (comm == member.report->comms.end() || comm->made < call) return true;
  return comm->made == call && is_stuck(*comm);
}

// The ranks that have long been in the set-up of a communicator wait for the rest, but for those that are gone.
void find_setup_waits(job_status& job) {
  std::map<std::uint64_t, std::set<int>> inside;  // by communicator
  std::set<std::uint64_t> lasting;
  for (const rank_status& each : job.ranks) {
    if (!each.report || each.state != rank_state::running) continue;
    for (const comm_report& comm : each.report->comms) {
      if (!comm.setup.empty()) inside[comm.id].insert(each.rank);
      if (comm.setup_for >= long_call) lasting.insert(comm.id);
    }
  }
  for (const std::uint64_t id : lasting) {
    wait_status wait{.communicator = id, .is_setup = true, .ranks = {inside[id].begin(), inside[id].end()}};
    for (const int member : job.communicators.at(id)) {
      const rank_state state = job.ranks[static_cast<std::size_t>(member)].state;
      const bool is_gone = state == rank_state::left || state == rank_state::dropped || state == rank_state::dead;
      if (!is_gone && !inside[id].contains(member)) wait.waits_for.push_back(member);
    }
    job.waits.push_back(std::move(wait));
  }
}

void find_waits(job_status& job) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::vector<int>> in_call;  // by communicator and call
  std::set<int> waiting;
  std::set<int> awaited;
  for (const rank_status& each : job.ranks) {
    if (!each.report || each.state != rank_state::running) continue;
    for (const comm_report& comm : each.report->comms) {
      if (comm.in_a_call() && comm.unchanged_for >= long_call && !is_stuck(comm))
        in_call[{comm.id, comm.made}].push_back(each.rank);
      if (comm.message_peer < 0 || comm.message_for < long_call) continue;
      job.waits.push_back({.communicator = comm.id, .ranks = {each.rank}, .waits_for = {comm.message_peer}});
    }
  }
  for (auto& [which, ranks] : in_call) {
    wait_status wait{.communicator = which.first, .call = which.second, .ranks = std::move(ranks)};
    for (const int member : job.communicators.at(which.first))
      if (is_late(job.ranks[static_cast<std::size_t>(member)], which.first, which.second))
        wait.waits_for.push_back(member);
    job.waits.push_back(std::move(wait));
  }
  find_setup_waits(job);
  for (const wait_status& wait : job.waits) {
    waiting.insert(wait.ranks.begin(), wait.ranks.end());
    awaited.insert(wait.waits_for.begin(), wait.waits_for.end());
  }
  for (const int rank : awaited)
    if (!waiting.contains(rank)) job.holding_up.push_back(rank);
}

}  // namespace

std::string_view name_of(rank_state state) {
  constexpr std::array names{"running", "stopped", "silent", "left", "dropped", "dead", "unknown"};
  return names.at(static_cast<std::size_t>(state));
}

std::string_view name_of(link_problem problem) {
  constexpr std::array names{"none", "stalled", "bandwidth", "loss", "latency"};
  return names.at(static_cast<std::size_t>(problem));
}

bool is_stuck(const comm_report& comm) { return comm.in_a_call() && comm.inactive_for >= 1s; }

std::string communicator_name(std::uint64_t id) {
  std::array<char, 16> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), id, 16).ptr};
}

job_status analyse(job_answers answers) {
  const interval now = std::chrono::system_clock::now().time_since_epoch();
  job_status job{.id = answers.id, .program = answers.program, .age = std::max(now - answers.roster.started, {})};
  const auto size = static_cast<int>(answers.roster.ranks.size());
  for (const job_roster::process& process : answers.roster.ranks) {
    const auto rank = static_cast<int>(job.ranks.size());
    rank_status each{.rank = rank, .host = process.host, .pid = process.pid, .state = state_of(answers, rank)};
    if (const auto said = answers.absent.find(rank); said != answers.absent.end()) {
      each.cause = said->second.cause;
      if (said->second.how == absence::kind::silent && each.state != rank_state::running)
        each.silent_for = said->second.silent_for;
    }
    job.ranks.push_back(std::move(each));
  }
  for (auto& [rank, report] : answers.reports) {
    for (const comm_report& comm : report.comms)
      if (wire::reader in{comm.members}; !job.communicators.contains(comm.id))
        job.communicators[comm.id] = read_rank_set(in, size);
    for (const link_figures& figures : report.links) job.links.push_back({.from = rank, .figures = figures});
    job.ranks[static_cast<std::size_t>(rank)].report = std::move(report);
  }
  std::ranges::sort(job.links, {}, [](const link_status& link) { return std::pair{link.from, link.figures.peer}; });
  find_waits(job);
  find_slow_ranks(job);
  find_slow_links(job);
  return job;
}

}  // namespace status_tool
