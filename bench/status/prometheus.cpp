// The form for Prometheus. A job's label is `job_id`, because Prometheus sets `job` itself.
#include <algorithm>
#include <map>
#include <string_view>

#include "escape.hpp"
#include "formats.hpp"

namespace status_tool {
namespace {

using rondo::detail::text;

// ,name="value". `printable` leaves no line feed, which is the third character that the format has escaped.
std::string label(std::string_view name, std::string_view value) {
  std::string out = text(",", name, "=\"");
  for (const char c : printable(value)) {
    if (c == '\\' || c == '"') out += '\\';
    out += c;
  }
  return out + '"';
}

// All samples of a metric must stand together, after its HELP and TYPE lines.
class exposition {
 public:
  void add(std::string_view name, std::string_view help, std::string_view labels, double value) {
    std::string& lines = families_[name];
    if (lines.empty())
      lines = text("# HELP ", name, " ", help, "\n# TYPE ", name, name.ends_with("_total") ? " counter\n" : " gauge\n");
    lines += text(name, "{", labels.substr(1), "} ", decimal(value), "\n");
  }

  [[nodiscard]] std::string finish() const {
    std::string out;
    for (const auto& [name, lines] : families_) out += lines;
    return out;
  }

 private:
  std::map<std::string_view, std::string> families_;
};

void add_report(exposition& out, const std::string& labels, const rondo::detail::rank_report& report) {
  out.add("rondo_rank_calls_total", "Collectives that the rank has begun.", labels, static_cast<double>(report.calls));
  out.add("rondo_rank_messages_total", "Its sends and receives.", labels, static_cast<double>(report.messages));
  out.add("rondo_rank_bytes_total", "The size of its calls' buffers.", labels, static_cast<double>(report.bytes));
  out.add("rondo_rank_waiting_seconds_total", "Its time blocked on other ranks.", labels, seconds(report.waiting));
  for (const rondo::detail::comm_report& comm : report.comms) {
    // Short calls are left out, since each call's text would make a new time series.
    const auto add_call = [&](std::string_view words, interval length) {
      if (length < long_call) return;
      out.add("rondo_rank_call_seconds", "The age of a call that has been under way for 0.5 s or more.",
              labels + label("communicator", communicator_name(comm.id)) + label("call", words), seconds(length));
    };
    if (comm.in_a_call()) add_call(comm.call, comm.unchanged_for);
    if (!comm.message.empty()) add_call(comm.message, comm.message_for);
    if (!comm.setup.empty()) add_call(comm.setup, comm.setup_for);
  }
}

void add_rank(exposition& out, const job_status& job, const rank_status& each) {
  const std::string labels = label("job_id", job.id) + label("rank", text(each.rank)) + label("host", each.host);
  out.add("rondo_rank_up", "Whether the rank answers and is part of the job.", labels,
          each.state == rank_state::running ? 1 : 0);
  out.add("rondo_rank_state", "Always 1, with the rank's state as a label.",
          labels + label("state", name_of(each.state)), 1);
  out.add("rondo_rank_holding_up", "Whether others have long waited for the rank, and it waits for nobody.", labels,
          std::ranges::binary_search(job.holding_up, each.rank) ? 1 : 0);
  out.add("rondo_rank_slow", "Whether the rank is a straggler.", labels, each.slow ? 1 : 0);
  if (each.working)
    out.add("rondo_rank_working_ratio", "The part of the last 30 s in which it did not wait.", labels, *each.working);
  if (each.report) add_report(out, labels, *each.report);
}

void add_link(exposition& out, const job_status& job, const link_status& link) {
  const rondo::detail::link_figures& figures = link.figures;
  const std::string labels = label("job_id", job.id) + label("from", text(link.from)) + label("to", text(figures.peer));
  out.add("rondo_link_slow", "Whether the link is slow or stalled.", labels,
          link.problem != link_problem::none ? 1 : 0);
  out.add("rondo_link_round_trip_seconds", "The link's least round trip.", labels, seconds(figures.round_trip));
  out.add("rondo_link_stalled_seconds", "For how long its data has not moved.", labels, seconds(figures.stalled_for));
  if (figures.segments != 0)
    out.add("rondo_link_retransmitted_ratio", "The part of its recent segments that were sent again.", labels,
            static_cast<double>(figures.retransmitted) / static_cast<double>(figures.segments));
  if (link.bytes_per_second)
    out.add("rondo_link_bytes_per_second", "Its recent rate while it had data.", labels, *link.bytes_per_second);
}

}  // namespace

std::string as_prometheus(const std::vector<job_status>& jobs) {
  exposition out;
  for (const job_status& job : jobs) {
    const std::string labels = label("job_id", job.id) + label("program", job.program);
    out.add("rondo_job_ranks", "The ranks with which the job started.", labels, static_cast<double>(job.ranks.size()));
    out.add("rondo_job_age_seconds", "The time since its first rank joined.", labels, seconds(job.age));
    for (const rank_status& each : job.ranks) add_rank(out, job, each);
    for (const link_status& link : job.links) add_link(out, job, link);
  }
  return out.finish();
}

}  // namespace status_tool
