// The rendezvous server: a thread that collects the peer info (addresses and settings) of every rank, and then sends
// the whole table to each. That is one round. An error in a round goes to all ranks that have joined it.
//
//   request                                 reply
//   join: size, rank, peer info, identity   admitted, and then peer_infos once all ranks have joined; or failure
//   list_missing                            missing: the ranks that have not joined
//   timed_out: the client's timeout         failure, to all
//
// In a large job the ranks form a relay tree in the order of their arrival. The reply to a join names a rank's parent,
// if it has one. The rank then hangs up, and gets the round's last reply from there.
//
// A client whose connection fails dials again and repeats its join. Its peer info, which holds a nonce, shows that it
// is the same process. It then has its place back, or gets the reply that it has missed.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/launch/exchange/table_relay.hpp>
#include <rondo/launch/job_identity.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/connect/acceptor.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

enum class rendezvous_request : std::uint8_t { join, list_missing, timed_out };
enum class rendezvous_reply : std::uint8_t { admitted, admitted_to_tree, next_round, peer_infos, missing, failure };

struct rendezvous_credentials {
  std::string id;  // by which clients ask for the server
  wire::credentials keys;
};

class rendezvous_server {
 public:
  enum lifetime : std::uint8_t { one_round, many_rounds };

  // A client is admitted only if its job identity agrees with `identity`, and with those of the clients before it.
  rendezvous_server(wire::listeners listeners, const rendezvous_credentials& self, lifetime rounds,
                    job_identity identity = {})
      : acceptor_{std::move(listeners), self.id}, identity_{std::move(identity)}, last_round_{rounds == one_round} {
    acceptor_.open(self.keys);
    thread_.start([this] { serve(); });
  }
  rendezvous_server(const rendezvous_server&) = delete;
  rendezvous_server& operator=(const rendezvous_server&) = delete;

  ~rendezvous_server() {
    await_delivery(unsent_bytes_);
    thread_.stop();
  }

  void end_after_this_round() { last_round_ = true; }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool has_admitted_clients() const { return admitted_any_; }

  // A launcher calls this when it sees a rank exit. Every round from then on fails at once, instead of at the timeout.
  void report_exit(int rank, std::string_view how) {
    const std::scoped_lock guard{lock_};
    if (!fatal_error_)
      fatal_error_ = error{errc::peer_lost, text("rank ", rank, " ", how, " before it joined the job"), {rank}};
    thread_.wake();
  }

 private:
  static constexpr std::size_t max_message_bytes = 1 << 20;

  // While so many are passing through, the others wait in the kernel's backlog, where they take no descriptor.
  static constexpr std::size_t max_passing_clients = 64;

  struct client {
    wire::message_socket connection;
    int rank = -1;  // -1 until it has been admitted
    std::string peer_info;
    bool replied = false;
    bool is_local = false;
    bool has_parent = false;

    // Whether it has closed its connection, as opposed to the network ending that.
    [[nodiscard]] bool has_left() const {
      return connection.ended() && (is_local || connection.socket.closed_by_peer());
    }
    [[nodiscard]] bool holds_a_place() const { return rank >= 0 && !replied; }
    [[nodiscard]] bool is_passing() const { return has_parent || (rank < 0 && !replied); }
  };

  // The thread's loop. A client that is cut off keeps its place, until the others' timeout ends the round.
  [[gnu::cold]] void serve() {
    for (os::poll_set set; thread_.sleep(set, set.empty() ? 0s : 100ms);) {
      try {
        advance();
      } catch (const error& problem) {
        finish_round(failure(problem));
        os::sleep_for(1ms);  // in case it recurs at once, as a lack of descriptors does
      }
      set.clear();
      std::erase_if(clients_, [](const client& c) { return c.connection.ended() && !c.holds_a_place(); });
      if (has_room()) acceptor_.watch(set);
      for (const client& c : clients_) c.connection.watch(set);
      std::size_t bytes = 0;
      for (const client& c : clients_) bytes += c.replied ? c.connection.undelivered() : 0;
      unsent_bytes_ = bytes;
    }
  }

  [[nodiscard]] bool has_room() const {
    return std::cmp_less(std::ranges::count_if(clients_, &client::is_passing), max_passing_clients);
  }

  [[gnu::cold]] void advance() {
    std::vector<wire::connection> authenticated;
    if (has_room()) acceptor_.advance(authenticated);
    for (wire::connection& accepted : authenticated) {
      const bool is_local = os::peer_user(accepted.socket.descriptor()).has_value();
      clients_.push_back({{std::move(accepted.socket), max_message_bytes}, -1, "", false, is_local});
    }
    for (client& c : clients_) {
      c.connection.flush();
      while (const std::optional<std::string> message = c.connection.receive())
        if (!c.replied) handle_request(c, *message);
      if (c.has_left() && c.holds_a_place())
        blame(c.rank, errc::peer_lost, "rank ", c.rank, " died or gave up during start-up");
    }
    const std::scoped_lock guard{lock_};
    if (fatal_error_ && !joined_.empty()) throw error{*fatal_error_};
  }

  void handle_request(client& c, const std::string& message) {
    wire::reader in{message};
    switch (in.choice(rendezvous_request::timed_out)) {
      case rendezvous_request::join: return admit(c, in);
      case rendezvous_request::list_missing:
        return c.connection.send(wire::pack(rendezvous_reply::missing) + wire::pack_list(missing()) +
                                 wire::pack(pending_rejection()));
      case rendezvous_request::timed_out:
        throw missing_ranks_error(missing(), interval{in.number(never.count())}, pending_rejection());
    }
  }

  [[gnu::cold]] void admit(client& c, wire::reader& in) {
    const auto size = static_cast<std::size_t>(in.index());
    const int rank = in.index(static_cast<int>(size));
    c.peer_info = in.bytes();
    if (c.peer_info.empty()) wire::reader::malformed();
    const job_identity identity = job_identity::read(in);
    if (resume(c, rank)) return;
    if (ended_) return reply(c, wire::pack(rendezvous_reply::next_round));  // which another server will hold
    if (const std::optional<std::string> conflict = identity_.conflict_with(identity))
      return reject(c, rank, *conflict);
    identity_.merge(identity);
    c.rank = rank;
    admitted_any_ = true;
    if (joined_.empty()) joined_.resize(size);
    if (size != joined_.size())
      blame(c.rank, errc::mismatch, "rank ", c.rank, " came for a job of ", size, " ranks, but others for one of ",
            joined_.size(), "\nGive all ranks the same size, and each job its own rendezvous.");
    if (!joined_.at(static_cast<std::size_t>(rank)).empty())
      blame(c.rank, errc::bootstrap, "two processes claim to be rank ", c.rank,
            "\nGive each process its own rank, and each job its own rendezvous.");
    joined_[static_cast<std::size_t>(rank)] = c.peer_info;
    arrivals_.push_back(rank);
    place_in_tree(c);
    if (arrivals_.size() == size) finish_round(wire::pack(rendezvous_reply::peer_infos) + wire::pack_list(joined_));
  }

  // The reply says whether the rank must run a relay. One with a parent also gets the address of that one's.
  void place_in_tree(client& c) {
    const auto size = static_cast<int>(joined_.size());
    const auto position = static_cast<int>(arrivals_.size()) - 1;
    const int parent = relay_tree::parent_of(position, size);
    if (parent < 0)
      return c.connection.send(wire::pack(rendezvous_reply::admitted, relay_tree::has_children(position, size)));
    const std::string& parents_info = joined_[static_cast<std::size_t>(arrivals_[static_cast<std::size_t>(parent)])];
    c.has_parent = true;
    reply(c, wire::pack(rendezvous_reply::admitted_to_tree, relay_tree::has_children(position, size)) +
                 relay_address::of(parents_info).pack());
  }

  // Returns true if the client has been here before. One whose parent has failed it now stays here.
  bool resume(client& c, int rank) {
    if (last_members_.contains(wire::sha256(c.peer_info))) {
      reply(c, last_reply_);
      return true;
    }
    if (rank >= std::ssize(joined_) || joined_[static_cast<std::size_t>(rank)] != c.peer_info) return false;
    clients_.remove_if([&](const client& other) { return other.holds_a_place() && other.rank == rank; });
    c.rank = rank;
    const auto position = static_cast<int>(std::ranges::find(arrivals_, rank) - arrivals_.begin());
    c.connection.send(
        wire::pack(rendezvous_reply::admitted, relay_tree::has_children(position, static_cast<int>(joined_.size()))));
    return true;
  }

  static void reply(client& c, const std::string& message) {
    c.replied = true;
    c.connection.send(message);
  }

  // Turns away a process of another job. Only that process fails, and the round goes on.
  void reject(client& c, int rank, std::string_view conflict) {
    rejected_rank_ = static_cast<std::size_t>(rank);
    rejection_ = rejection_message(rank, conflict);
    reply(c, failure({errc::bootstrap, rejection_, {rank}}));
  }

  // The latest rejection, if that rank is still missing: it is then the likely cause of the wait.
  [[nodiscard]] std::string_view pending_rejection() const {
    return rejected_rank_ < joined_.size() && joined_[rejected_rank_].empty() ? rejection_ : acceptor_.last_refusal();
  }

  static std::string failure(const error& problem) {
    return wire::pack(rendezvous_reply::failure) + wire::pack_error(problem);
  }

  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < joined_.size(); ++rank)
      if (joined_[rank].empty()) ranks.push_back(static_cast<int>(rank));
    return ranks;
  }

  [[gnu::cold]] void finish_round(const std::string& result) {
    unsent_bytes_ += result.size();
    if (last_round_) ended_ = true;
    if (!joined_.empty()) {
      last_members_.clear();
      last_reply_ = result;
    }
    for (const int rank : arrivals_) last_members_.insert(wire::sha256(joined_[static_cast<std::size_t>(rank)]));
    for (client& c : clients_) {
      if (!c.holds_a_place()) continue;
      last_members_.insert(wire::sha256(c.peer_info));
      reply(c, result);
    }
    joined_.clear();
    arrivals_.clear();
  }

  wire::acceptor acceptor_;
  job_identity identity_;
  std::string rejection_;
  std::size_t rejected_rank_ = 0;
  std::list<client> clients_;
  std::set<std::string> last_members_;  // the digests of the last round's peer infos
  std::string last_reply_;
  std::vector<std::string> joined_;  // the peer infos, by rank; empty between rounds
  std::vector<int> arrivals_;        // the ranks, by their positions in the tree
  std::atomic<bool> last_round_, ended_ = false, admitted_any_ = false;
  std::atomic<std::size_t> unsent_bytes_ = 0;  // of replies that the clients have not received yet
  std::mutex lock_;                            // guards fatal_error_
  std::optional<error> fatal_error_;
  os::service_thread thread_;
};

}  // namespace rondo::detail
