// The JSON form. docs/status.md describes each key. Keys may be added, and any other change raises the version.
#include <nlohmann/json.hpp>
#include <optional>
#include <rondo/core/version.hpp>
#include <utility>

#include "formats.hpp"

namespace status_tool {
namespace {

using json = nlohmann::ordered_json;

constexpr int json_format_version = 1;

json json_array(const auto& items, auto convert) {
  json all = json::array();
  for (const auto& item : items) all.push_back(convert(item));
  return all;
}

json json_seconds(std::optional<interval> length) { return length ? json(seconds(*length)) : json{}; }
json number_or_null(const auto& number) { return number ? json(*number) : json{}; }
json text_or_null(std::string_view words) { return words.empty() ? json{} : json(words); }

json comm_json(const rondo::detail::comm_report& comm) {
  const json call = {{"number", comm.made},
                     {"text", comm.call},
                     {"under_way", comm.in_a_call()},
                     {"stuck", is_stuck(comm)},
                     {"seconds", json_seconds(comm.unchanged_for)}};
  const json message = {{"text", comm.message},
                        {"peer", comm.message_peer < 0 ? json{} : json(comm.message_peer)},
                        {"seconds", json_seconds(comm.message_for)}};
  const json setup = {{"text", comm.setup}, {"seconds", json_seconds(comm.setup_for)}};
  return {{"id", communicator_name(comm.id)},
          {"rank", comm.rank},
          {"call", comm.made == 0 ? json{} : call},
          {"message", comm.message.empty() ? json{} : message},
          {"setup", comm.setup.empty() ? json{} : setup},
          {"failure", text_or_null(comm.failure)}};
}

json totals_json(const rondo::detail::rank_report& report) {
  return {{"calls", report.calls},
          {"messages", report.messages},
          {"bytes", report.bytes},
          {"waiting_seconds", json_seconds(report.waiting)}};
}

json rank_json(const rank_status& each) {
  return {{"rank", each.rank},
          {"host", each.host},
          {"pid", each.pid},
          {"state", name_of(each.state)},
          {"cause", text_or_null(each.cause)},
          {"silent_seconds", json_seconds(each.silent_for)},
          {"totals", each.report ? totals_json(*each.report) : json{}},
          {"window_seconds", each.report ? json_seconds(each.report->window) : json{}},
          {"working", number_or_null(each.working)},
          {"slow", each.slow},
          {"communicators", each.report ? json_array(each.report->comms, comm_json) : json::array()}};
}

json members_json(const std::pair<const std::uint64_t, std::vector<int>>& comm) {
  return {{"id", communicator_name(comm.first)}, {"ranks", comm.second}};
}

json wait_json(const wait_status& wait) {
  return {{"communicator", communicator_name(wait.communicator)},
          {"call", number_or_null(wait.call)},
          {"ranks", wait.ranks},
          {"waits_for", wait.waits_for}};
}

json link_json(const link_status& link) {
  return {{"from", link.from},
          {"to", link.figures.peer},
          {"bytes", link.figures.bytes},
          {"bytes_per_second", number_or_null(link.bytes_per_second)},
          {"segments", link.figures.segments},
          {"retransmitted", link.figures.retransmitted},
          {"round_trip_seconds", json_seconds(link.figures.round_trip)},
          {"stalled_seconds", json_seconds(link.figures.stalled_for)},
          {"problem", link.problem == link_problem::none ? json{} : json(name_of(link.problem))}};
}

json job_json(const job_status& job) {
  const json usual = {{"working", number_or_null(job.usual_working)},
                      {"bytes_per_second", number_or_null(job.usual_bytes_per_second)},
                      {"round_trip_seconds", json_seconds(job.usual_round_trip)}};
  return {{"id", job.id},
          {"program", job.program},
          {"age_seconds", json_seconds(job.age)},
          {"holding_up", job.holding_up},
          {"waits", json_array(job.waits, wait_json)},
          {"usual", usual},
          {"communicators", json_array(job.communicators, members_json)},
          {"ranks", json_array(job.ranks, rank_json)},
          {"links", json_array(job.links, link_json)}};
}

}  // namespace

std::string as_json(const std::vector<job_status>& jobs) {
  const json all = {{"format", "rondo-status"},
                    {"version", json_format_version},
                    {"rondo", rondo::version},
                    {"jobs", json_array(jobs, job_json)}};
  return all.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace) + "\n";
}

}  // namespace status_tool
