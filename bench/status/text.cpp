// The form for people: a line for each set of ranks in the same state, and then what is late or slow.
#include <algorithm>
#include <cmath>
#include <map>
#include <rondo/os/host.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "escape.hpp"
#include "formats.hpp"

namespace status_tool {
namespace {

using namespace rondo::detail;

constexpr std::size_t max_named = 5;  // of the ranks or links with the same trouble

std::string counted(std::size_t count, std::string_view noun) { return text(count, " ", noun, count == 1 ? "" : "s"); }
std::string percent(double share) { return text(std::lround(100 * share), "%"); }
std::string first_line(std::string_view words) { return printable(words.substr(0, words.find('\n'))); }
std::string rate_text(double bytes_per_second) { return decimal(std::round(bytes_per_second / 1e5) / 10) + " MB/s"; }
std::string round_trip_text(interval length) { return length < 10ms ? text(length / 1us, " us") : to_string(length); }

std::string rank_name(const job_status& job, int rank) {
  const rank_status& each = job.ranks[static_cast<std::size_t>(rank)];
  return text("rank ", rank, " (", printable(each.host), ", pid ", each.pid, ")");
}

// What a rank is doing. Ranks share a line if all is equal but the call's number and the time, which differ between
// the ranks of a job that runs well, since they report at different moments.
struct activity {
  std::string lead{};  // the words before the call's number
  std::string what{};
  std::string waits_for{};
  std::optional<std::uint64_t> call{};
  std::optional<interval> length{};
};

struct shared_line {
  activity first;
  std::vector<int> ranks{};
  std::uint64_t least_call = ~std::uint64_t{0}, greatest_call = 0;
  interval longest{};
};

std::string absence_text(const rank_status& each) {
  switch (each.state) {
    case rank_state::stopped: return "stopped by a signal or a debugger";
    case rank_state::silent: return "silent: frozen, cut off or overloaded";
    case rank_state::left: return "left the job";
    case rank_state::dropped: return "dropped from the job: it " + first_line(each.cause);
    case rank_state::dead: return first_line(each.cause);
    default: return "unknown";
  }
}

class rank_table {
 public:
  explicit rank_table(const job_status& job) {
    for (const auto& [id, members] : job.communicators)
      scopes_[id] = members.size() == job.ranks.size() ? "" : ", among " + rank_list(members);
    for (const wait_status& wait : job.waits)
      if ((wait.call || wait.is_setup) && !wait.waits_for.empty())
        awaited_[{wait.communicator, wait.call.value_or(0)}] = rank_list(wait.waits_for);
    for (const rank_status& each : job.ranks) {
      if (each.state == rank_state::running && each.report) {
        add_running(each.rank, each.report->comms);
      } else {
        add(each.rank, {.what = absence_text(each), .length = each.silent_for});
      }
    }
  }

  [[nodiscard]] std::string format() const {
    constexpr std::size_t max_width = 24;
    std::size_t width = 0;
    for (const shared_line& line : lines_) width = std::max(width, std::min(rank_list(line.ranks).size(), max_width));
    std::string out;
    for (const shared_line& line : lines_) {
      std::string ranks = rank_list(line.ranks);
      ranks.resize(std::max(ranks.size(), width), ' ');
      out += text("  ", ranks, "  ", line.first.lead);
      if (line.first.call && line.least_call == line.greatest_call) out += text("call ", line.least_call, ", ");
      if (line.first.call && line.least_call != line.greatest_call)
        out += text("calls ", line.least_call, " to ", line.greatest_call, ", ");
      out += line.first.what;
      if (line.longest >= long_call) out += ", for " + to_string(line.longest);
      if (!line.first.waits_for.empty()) out += "; waiting for " + line.first.waits_for;
      out += "\n";
    }
    return out;
  }

 private:
  // A rank that waits in no communicator is shown in the one that it has used last.
  void add_running(int rank, const std::vector<comm_report>& comms) {
    if (comms.empty()) return add(rank, {.what = "has no communicator"});
    for (const comm_report& comm : comms) {
      if (comm.in_a_call()) add(rank, in_call(comm));
      if (!comm.message.empty()) add(rank, in_message(comm));
      if (!comm.setup.empty()) add(rank, in_setup(comm));
    }
    if (std::ranges::none_of(comms, &comm_report::is_waiting)) add(rank, between_calls(comms.front()));
  }

  [[nodiscard]] activity in_call(const comm_report& comm) const {
    const auto awaited = awaited_.find({comm.id, comm.made});
    return {.lead = is_stuck(comm) ? "stuck inside " : "in ",
            .what = printable(comm.call) + scopes_.at(comm.id),
            .waits_for = awaited != awaited_.end() && !is_stuck(comm) ? awaited->second : "",
            .call = comm.made,
            .length = comm.unchanged_for};
  }

  [[nodiscard]] activity in_message(const comm_report& comm) const {
    const bool names_peer = comm.message_peer >= 0 && comm.message_for >= long_call;
    return {.lead = "in ",
            .what = printable(comm.message) + scopes_.at(comm.id),
            .waits_for = names_peer ? text("rank ", comm.message_peer) : "",
            .length = comm.message_for};
  }

  [[nodiscard]] activity in_setup(const comm_report& comm) const {
    const auto awaited = awaited_.find({comm.id, 0});
    return {.lead = "in ",
            .what = printable(comm.setup) + scopes_.at(comm.id),
            .waits_for = awaited != awaited_.end() ? awaited->second : "",
            .length = comm.setup_for};
  }

  [[nodiscard]] activity between_calls(const comm_report& comm) const {
    if (!comm.failure.empty()) return {.what = "its communicator has failed: " + first_line(comm.failure)};
    if (comm.made == 0) return {.what = "before its first collective" + scopes_.at(comm.id)};
    return {.lead = "after ",
            .what = printable(comm.call) + scopes_.at(comm.id),
            .call = comm.made,
            .length = comm.unchanged_for};
  }

  void add(int rank, const activity& doing) {
    const auto [place, is_new] = places_.try_emplace({doing.lead, doing.what, doing.waits_for}, lines_.size());
    if (is_new) lines_.push_back({doing});
    shared_line& line = lines_[place->second];
    if (line.ranks.empty() || line.ranks.back() != rank) line.ranks.push_back(rank);
    line.least_call = std::min(line.least_call, doing.call.value_or(0));
    line.greatest_call = std::max(line.greatest_call, doing.call.value_or(0));
    line.longest = std::max(line.longest, doing.length.value_or(interval{}));
  }

  std::map<std::uint64_t, std::string> scopes_;                             // by communicator
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::string> awaited_;  // by communicator and call; a set-up is 0
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> places_;  // of the lines
  std::vector<shared_line> lines_;
};

// A line for each of the first few.
template <class Item>
std::string list_findings(std::string_view title, const std::vector<Item>& items, auto describe) {
  std::string out;
  for (std::size_t i = 0; i < std::min(items.size(), max_named); ++i) out += text(title, describe(items[i]), ".\n");
  return items.size() > max_named ? text(out, title, items.size() - max_named, " more; --json lists all.\n") : out;
}

std::string slow_ranks_text(const job_status& job) {
  if (!job.usual_working) return "";
  std::vector<const rank_status*> ranks;
  for (const rank_status& each : job.ranks)
    if (each.working) ranks.push_back(&each);
  std::ranges::sort(ranks, std::greater{},
                    [](const rank_status* each) { return std::pair{each->working, -each->rank}; });
  const auto describe = [&](const rank_status* each) {
    return text(rank_name(job, each->rank), " worked for ", percent(each->working.value_or(0)), " of the last ",
                to_string(each->report ? each->report->window : interval{}), ", and the median rank for ",
                percent(job.usual_working.value_or(0)));
  };
  if (!ranks.front()->slow) return text("No rank is slow. The busiest: ", describe(ranks.front()), ".\n");
  std::erase_if(ranks, [](const rank_status* each) { return !each->slow; });
  return list_findings("Slow rank: ", ranks, describe);
}

std::string link_text(const job_status& job, const link_status& link) {
  const link_figures& figures = link.figures;
  const std::string name = text("from ", rank_name(job, link.from), " to ", rank_name(job, figures.peer));
  if (link.problem == link_problem::stalled)
    return text(name, " has moved no data for ", to_string(figures.stalled_for));
  if (link.problem == link_problem::loss)
    return text(name, " has sent ", figures.retransmitted, " of ", figures.segments, " segments again");
  if (link.problem == link_problem::latency || !link.bytes_per_second)
    return text(name, " has a round trip of ", round_trip_text(figures.round_trip), ", and a good link ",
                round_trip_text(job.usual_round_trip.value_or(interval{})));
  return text(name, " carries ", rate_text(*link.bytes_per_second), ", and a good link ",
              rate_text(job.usual_bytes_per_second.value_or(0)));
}

std::string slow_links_text(const job_status& job) {
  if (job.links.empty()) return "";
  std::vector<link_status> links = job.links;
  std::ranges::sort(links, {}, [](const link_status& link) {
    return std::tuple{link.problem == link_problem::none, link.problem, !link.bytes_per_second, link.bytes_per_second,
                      -link.figures.round_trip,           link.from,    link.figures.peer};
  });
  if (links.front().problem == link_problem::none)
    return text("No link is slow. The slowest: ", link_text(job, links.front()), ".\n");
  std::erase_if(links, [](const link_status& link) { return link.problem == link_problem::none; });
  return list_findings("Slow link: ", links, [&](const link_status& link) { return link_text(job, link); });
}

// For a job whose ranks on this host cannot pass the query on.
std::string where_to_ask(const job_status& job) {
  if (std::ranges::count(job.ranks, rank_state::unknown, &rank_status::state) == 0) return "";
  const std::string here = os::host_name();
  const auto other = std::ranges::find_if(
      job.ranks, [&](const rank_status& each) { return each.state == rank_state::unknown && each.host != here; });
  if (other == job.ranks.end())
    return "The unknown ranks have this host's name. They have exited, or run in another container.\n";
  return text("No rank on this host can ask the others. Run rondo-status on the host of ", rank_name(job, other->rank),
              ".\n");
}

std::string job_text(const job_status& job) {
  std::set<std::string_view> hosts;
  for (const rank_status& each : job.ranks) hosts.insert(each.host);
  return text("Job ", job.id, ": ", printable(job.program), ", ", counted(job.ranks.size(), "rank"), " on ",
              counted(hosts.size(), "host"), ", started ", to_string(job.age), " ago\n", rank_table{job}.format(),
              where_to_ask(job),
              list_findings("Held up by ", job.holding_up, [&](int rank) { return rank_name(job, rank); }),
              slow_ranks_text(job), slow_links_text(job));
}

}  // namespace

std::string as_text(const std::vector<job_status>& jobs) {
  if (jobs.empty()) return "No rondo job is running here.\n";
  std::string out;
  for (const job_status& job : jobs) out += text(out.empty() ? "" : "\n", job_text(job));
  return out;
}

}  // namespace status_tool
