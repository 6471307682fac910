// Which facts about a departed rank apply to which communicator, and which of them are proof.
#include <rondo/control/departure_table.hpp>

#include "support/catch.hpp"

namespace test {
namespace {

using rondo::detail::comm_state;
using rondo::detail::departure_table;
using rondo::detail::leave_evidence;

rondo::detail::rank_failure failure_report(bool dead, std::uint64_t timestamp) {
  return {dead, {rondo::errc::peer_lost, std::to_string(timestamp)}, timestamp, {}};
}

}  // namespace

TEST_CASE("a rank that was once reported silent is never proven gone, and the earliest report gives the cause") {
  const comm_state comm{nullptr, 1, {0, 1, 2}, 0};
  const bool silent_first = GENERATE(false, true);
  departure_table table;
  CHECK(table.record_failure(1, failure_report(!silent_first, 7)));
  CHECK(table.status(1, &comm).proven_gone == !silent_first);
  CHECK(!table.record_failure(1, failure_report(silent_first, 5)));
  CHECK(!table.record_failure(1, failure_report(true, 6)));
  table.record_disconnection(1, {});
  table.record_leaving(comm, 1, leave_evidence::confirmed);
  CHECK(!table.status(1, &comm).proven_gone);
  const std::optional<rondo::detail::rank_failure>& failure = table.entries().front().failure;
  CHECK((failure && failure->cause.message() == "5"));
}

TEST_CASE("a disconnection is proof only in communicators that are newer than the last possible partition") {
  const comm_state comm{nullptr, 1, {0, 1, 2}, 0};
  departure_table table;
  table.record_disconnection(1, {.doubtful_until = comm.created - std::chrono::seconds{1}});
  table.record_disconnection(2, {.doubtful_until = comm.created + std::chrono::seconds{1}});
  table.record_disconnection(2, {});
  CHECK(table.status(1, &comm).proven_gone);
  CHECK(table.status(2, &comm).departed());
  CHECK(!table.status(2, &comm).proven_gone);
}

TEST_CASE("leaving one communicator says nothing about the job or about another communicator") {
  const comm_state left{nullptr, 1, {0, 1, 2}, 0};
  const comm_state other{nullptr, 2, {0, 1, 2}, 0};
  departure_table table;
  table.record_leaving(other, 2, leave_evidence::announced);
  table.record_leaving(left, 1, leave_evidence::confirmed);
  CHECK(table.status(1, &left).has_left());
  CHECK(!table.status(1, &left).departed());
  CHECK(!table.status(1, &other).has_left());
  CHECK(!table.status(2, &other).has_left());
  CHECK(!table.anyone_announced_leaving(left));
  table.forget(left);
  CHECK(!table.status(1, &left).has_left());
  CHECK(table.anyone_announced_leaving(other));
}

TEST_CASE("a disconnected member is missing only until some member has announced its leaving") {
  const comm_state comm{nullptr, 1, {0, 1, 2}, 0};
  departure_table table;
  table.record_disconnection(3, {});
  CHECK(!table.find_missing(comm));
  table.record_disconnection(2, {});
  CHECK(table.find_missing(comm).value_or(rondo::detail::peer_status{}).job_rank == 2);
  table.record_leaving(comm, 1, leave_evidence::announced);
  CHECK(!table.find_missing(comm));
}

TEST_CASE("departed members are listed once each, with the failed ones first and in order of arrival") {
  const comm_state comm{nullptr, 1, {0, 1, 2, 3, 4}, 0};
  departure_table table;
  for (const int rank : {1, 2, 5}) table.record_disconnection(rank, {});
  for (const int rank : {1, 2, 3}) table.record_leaving(comm, rank, leave_evidence::confirmed);
  table.record_leaving(comm, 4, leave_evidence::announced);
  table.record_failure(0, failure_report(false, 1));
  table.record_failure(2, failure_report(true, 2));
  std::vector<int> ranks;
  for (const rondo::detail::peer_status& peer : table.departed_members(comm)) ranks.push_back(peer.job_rank);
  CHECK(ranks == std::vector{0, 2, 3, 1});
}

}  // namespace test
