// The JSON form. docs/status.md describes each key. Keys may be added, and any other change raises the version.
#include <initializer_list>
#include <optional>
#include <rondo/core/version.hpp>
#include <utility>

#include "escape.hpp"
#include "formats.hpp"

namespace status_tool {
namespace {

using rondo::detail::json_string;
using rondo::detail::text;

constexpr int json_format_version = 1;

// The values are JSON already.
std::string json_object(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string out = "{";
  for (const auto& [key, value] : members) out += text(out.size() == 1 ? "\"" : ",\"", key, "\":", value);
  return out + "}";
}

std::string json_array(const auto& items, auto convert) {
  std::string out = "[";
  for (const auto& item : items) out += text(out.size() == 1 ? "" : ",", convert(item));
  return out + "]";
}

std::string json_ranks(const std::vector<int>& ranks) {
  return json_array(ranks, [](int rank) { return text(rank); });
}

std::string json_seconds(std::optional<interval> length) { return length ? decimal(seconds(*length)) : "null"; }
std::string json_number(std::optional<double> number) { return number ? decimal(*number) : "null"; }
std::string json_text_or_null(std::string_view words) { return words.empty() ? "null" : json_string(words); }
std::string json_boolean(bool value) { return value ? "true" : "false"; }

std::string comm_json(const rondo::detail::comm_report& comm) {
  const std::string call = json_object({{"number", text(comm.made)},
                                        {"text", json_string(comm.call)},
                                        {"under_way", json_boolean(comm.in_a_call())},
                                        {"stuck", json_boolean(is_stuck(comm))},
                                        {"seconds", json_seconds(comm.unchanged_for)}});
  const std::string message = json_object({{"text", json_string(comm.message)},
                                           {"peer", comm.message_peer < 0 ? "null" : text(comm.message_peer)},
                                           {"seconds", json_seconds(comm.message_for)}});
  return json_object({{"id", json_string(communicator_name(comm.id))},
                      {"rank", text(comm.rank)},
                      {"call", comm.made == 0 ? "null" : call},
                      {"message", comm.message.empty() ? "null" : message},
                      {"failure", json_text_or_null(comm.failure)}});
}

std::string totals_json(const rondo::detail::rank_report& report) {
  return json_object({{"calls", text(report.calls)},
                      {"messages", text(report.messages)},
                      {"bytes", text(report.bytes)},
                      {"waiting_seconds", json_seconds(report.waiting)}});
}

std::string rank_json(const rank_status& each) {
  return json_object({{"rank", text(each.rank)},
                      {"host", json_string(each.host)},
                      {"pid", text(each.pid)},
                      {"state", json_string(name_of(each.state))},
                      {"cause", json_text_or_null(each.cause)},
                      {"silent_seconds", json_seconds(each.silent_for)},
                      {"totals", each.report ? totals_json(*each.report) : "null"},
                      {"window_seconds", each.report ? json_seconds(each.report->window) : "null"},
                      {"working", json_number(each.working)},
                      {"slow", json_boolean(each.slow)},
                      {"communicators", each.report ? json_array(each.report->comms, comm_json) : "[]"}});
}

std::string members_json(const std::pair<const std::uint64_t, std::vector<int>>& comm) {
  return json_object({{"id", json_string(communicator_name(comm.first))}, {"ranks", json_ranks(comm.second)}});
}

std::string wait_json(const wait_status& wait) {
  return json_object({{"communicator", json_string(communicator_name(wait.communicator))},
                      {"call", wait.call ? text(*wait.call) : "null"},
                      {"ranks", json_ranks(wait.ranks)},
                      {"waits_for", json_ranks(wait.waits_for)}});
}

std::string link_json(const link_status& link) {
  return json_object({{"from", text(link.from)},
                      {"to", text(link.figures.peer)},
                      {"bytes", text(link.figures.bytes)},
                      {"bytes_per_second", json_number(link.bytes_per_second)},
                      {"segments", text(link.figures.segments)},
                      {"retransmitted", text(link.figures.retransmitted)},
                      {"round_trip_seconds", json_seconds(link.figures.round_trip)},
                      {"stalled_seconds", json_seconds(link.figures.stalled_for)},
                      {"problem", link.problem == link_problem::none ? "null" : json_string(name_of(link.problem))}});
}

std::string job_json(const job_status& job) {
  const std::string usual = json_object({{"working", json_number(job.usual_working)},
                                         {"bytes_per_second", json_number(job.usual_bytes_per_second)},
                                         {"round_trip_seconds", json_seconds(job.usual_round_trip)}});
  return json_object({{"id", json_string(job.id)},
                      {"program", json_string(job.program)},
                      {"age_seconds", json_seconds(job.age)},
                      {"holding_up", json_ranks(job.holding_up)},
                      {"waits", json_array(job.waits, wait_json)},
                      {"usual", usual},
                      {"communicators", json_array(job.communicators, members_json)},
                      {"ranks", json_array(job.ranks, rank_json)},
                      {"links", json_array(job.links, link_json)}});
}

}  // namespace

std::string as_json(const std::vector<job_status>& jobs) {
  return json_object({{"format", json_string("rondo-status")},
                      {"version", text(json_format_version)},
                      {"rondo", json_string(rondo::version)},
                      {"jobs", json_array(jobs, job_json)}}) +
         "\n";
}

}  // namespace status_tool
