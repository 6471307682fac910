// Makes a communicator of some ranks with no help from the others, as MPI_Comm_create_group does. It sends nothing on
// the parent, which may therefore have failed, or be in use on another thread.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <rondo/engine/comm/islands.hpp>
#include <rondo/engine/comm/setup_scope.hpp>
#include <rondo/engine/p2p/peer_left_check.hpp>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// Waits until every member has made the communicator, by a dissemination barrier. Until then a member that does not
// know the communicator's id has not left it, as other waits would conclude, but is only late.
class arrival_barrier {
 public:
  arrival_barrier(comm_impl& child, interval timeout)
      : child_{child},
        comm_{*child.state()},
        waiter_{child.make_waiter({timeout})},
        deadline_{waiter_.config, timeout} {
    waiter_.on_stall = [this](interval waited) { check_stall(waited); };
  }

  // The transfers are members, so that they outlive a failure until the communicator has cancelled them.
  void run() {
    using status = transport::transfer::status;
    for (int distance = 1; distance < comm_.size; distance *= 2) {
      peers_ = {(comm_.rank + comm_.size - distance) % comm_.size, (comm_.rank + distance) % comm_.size};
      for (std::size_t i = 0; i < items_.size(); ++i) {
        items_[i] = {.label = {.tag = tag_bits::arrival}};
        child_.endpoint().address(items_[i], peers_[i]);
      }
      child_.endpoint().post({items_.data(), 1}, {&items_[1], 1});
      std::size_t awaited = 0;
      const auto has_ended = [&] {
        awaited = items_[0].state == status::done ? 1 : 0;
        awaited_ = peers_[awaited];
        return items_[awaited].state != status::pending;
      };
      child_.endpoint().await(
          waiter_, has_ended, [] { return 0U; }, [&] { return child_.endpoint().needs_lost_rank(items_[awaited]); });
      if (items_[awaited].state != status::done) waiter_.throw_peer_lost(awaited_, items_[awaited].cause);
    }
  }

 private:
  // What a peer sent just before it left may still be on its way, so it must be found gone twice.
  void check_stall(interval waited) {
    if (probe_.due()) {
      const bool is_gone = waiter_.control->probe(comm_.in_job(awaited_)).has_left();
      if (std::exchange(found_gone_, is_gone ? awaited_ : no_rank) == awaited_ && is_gone)
        waiter_.fail(
            {{errc::peer_lost, comm_.name(awaited_) + " has left the job without making a subgroup", {awaited_}}});
    }
    if (const std::optional<error> timeout = deadline_.check(waited, [this](interval time) { return diagnose(time); }))
      waiter_.fail({*timeout});
  }

  // Only the members that have come can answer.
  std::optional<stall_report> diagnose(interval waited) {
    const std::optional<straggler_query> query = waiter_.query_stragglers(straggler_query::for_a_message, waited);
    if (!query) return std::nullopt;
    std::vector<int> missing;
    for (int member = 0; member < comm_.size; ++member)
      if (query->from(member) == nullptr) missing.push_back(member);
    if (missing.empty()) missing.push_back(awaited_);
    const std::string report =
        text(comm_.list(missing), missing.size() == 1 ? " has" : " have", " not come to make a subgroup\n  ",
             comm_.name(comm_.rank), " has waited ", to_string(waited));
    return stall_report{report, {errc::timeout, report + "\nAll members must give the same ranks and tag.", missing}};
  }

  comm_impl& child_;
  const comm_state& comm_;
  wait_context waiter_;
  wait_deadline deadline_;
  peer_left_check probe_;
  std::array<int, 2> peers_{};  // of this round's receive and send
  std::array<transport::transfer, 2> items_{};
  int awaited_ = no_rank, found_gone_ = no_rank;
};

inline void check_subgroup(const comm_impl& parent, std::span<const int> ranks, const subgroup_options& given) {
  std::set<int> seen;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= parent.size())
      fail(errc::invalid_argument, "a subgroup's ranks must be from 0 to ", parent.size() - 1, ", and one is ", rank);
    if (!seen.insert(rank).second) fail(errc::invalid_argument, "a subgroup cannot have rank ", rank, " twice");
  }
  if (!seen.contains(parent.rank()))
    fail(errc::invalid_argument, "only its members make a subgroup, and rank ", parent.rank(), " is not one");
  if (!given.labels.empty() && given.labels.size() != ranks.size())
    fail(errc::invalid_argument, "a subgroup of ", ranks.size(), " ranks cannot have ", given.labels.size(), " labels");
  if (given.timeout && !is_positive(*given.timeout))
    fail(errc::invalid_argument, "a subgroup's timeout must be positive; for no limit use rondo::forever");
}

// The id's two top bits are 01, which no split's or shrink's are.
inline std::shared_ptr<comm_state> state_of_subgroup(const comm_impl& parent, std::span<const int> ranks,
                                                     const subgroup_options& given) {
  std::uint64_t key = scramble(parent.state()->id);
  for (const char letter : given.tag) key = hash_combine(key, static_cast<unsigned char>(letter));
  key = hash_combine(key, given.tag.size());
  std::vector<int> job_ranks;
  for (const int rank : ranks) {
    key = hash_combine(key, static_cast<unsigned>(rank));
    job_ranks.push_back(parent.state()->in_job(rank));
  }
  const std::uint64_t id = (hash_combine(key, parent.state()->count_subgroup(key)) >> 2) | (std::uint64_t{1} << 62);
  const auto rank = static_cast<int>(std::ranges::find(ranks, parent.rank()) - ranks.begin());
  return std::make_shared<comm_state>(parent.job()->peers(), id, std::move(job_ranks), rank, 0, given.labels);
}

inline std::unique_ptr<comm_impl> make_subgroup(const comm_impl& parent, std::span<const int> ranks,
                                                const subgroup_options& given) {
  parent.require_open();
  check_subgroup(parent, ranks, given);
  auto child = std::make_unique<comm_impl>(parent.job(), state_of_subgroup(parent, ranks, given));
  child->parent = {*child->state(), *parent.state()};
  arrival_barrier barrier{*child, given.timeout ? to_interval(*given.timeout) : parent.job()->config.timeout};
  child->guarded([&] {
    const setup_scope shown{*child, "subgroup"};
    barrier.run();
    child->set_up(*child->state());
  });
  set_up_device(*child, parent);
  return child;
}

}  // namespace rondo::detail
