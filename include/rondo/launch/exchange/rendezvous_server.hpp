// The rendezvous server: a thread that collects the peer info (addresses and settings) of every rank, and then sends
// the whole table to each. That is one round. An error in a round goes to all ranks that have joined it.
//
//   request                                 reply
//   join: size, rank, peer info, identity   admitted, and then peer_infos once all ranks have joined; or failure
//   list_missing                            missing: the ranks that have not joined
//   timed_out: the client's timeout         failure, to all
//
// A client whose connection fails dials again and repeats its join. Its peer info, which holds a nonce, shows that it
// is the same process. It then has its place back, or gets the reply that it has missed.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/launch/job_identity.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/connect/acceptor.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

enum class rendezvous_request : std::uint8_t { join, list_missing, timed_out };
enum class rendezvous_reply : std::uint8_t { admitted, next_round, peer_infos, missing, failure };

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

  // Lets the replies drain first: this rank may have its own while others are still being sent. It gives up after 2 s
  // with no progress.
  ~rendezvous_server() {
    std::size_t last_unsent = 0;
    for (stopwatch quiet; unsent_bytes_ != 0 && quiet.elapsed() < 2s;) {
      const std::size_t unsent = unsent_bytes_;
      if (std::exchange(last_unsent, unsent) != unsent) quiet = stopwatch{};
      os::sleep_for(200us);
    }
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

  struct client {
    wire::message_socket connection;
    int rank = -1;  // -1 until it has been admitted
    std::string peer_info;
    bool replied = false;
    bool is_local = false;

    // Whether it has closed its connection, as opposed to the network ending that.
    [[nodiscard]] bool has_left() const {
      return connection.ended() && (is_local || connection.socket.closed_by_peer());
    }
    [[nodiscard]] bool holds_a_place() const { return rank >= 0 && !replied; }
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
      acceptor_.watch(set);
      std::erase_if(clients_, [](const client& c) { return c.connection.ended() && !c.holds_a_place(); });
      for (const client& c : clients_) c.connection.watch(set);
      std::size_t bytes = 0;
      for (const client& c : clients_) bytes += c.replied ? c.connection.undelivered() : 0;
      unsent_bytes_ = bytes;
    }
  }

  [[gnu::cold]] void advance() {
    std::vector<wire::connection> authenticated;
    acceptor_.advance(authenticated);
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
    const job_identity identity = job_identity::read(in);
    if (resume(c)) return;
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
    if (std::exchange(joined_.at(static_cast<std::size_t>(c.rank)), 1) != 0)
      blame(c.rank, errc::bootstrap, "two processes claim to be rank ", c.rank,
            "\nGive each process its own rank, and each job its own rendezvous.");
    c.connection.send(wire::pack(rendezvous_reply::admitted));
    if (std::ranges::find(joined_, 0) != joined_.end()) return;
    std::vector<std::string> peer_infos(size);
    for (const client& each : clients_)
      if (each.holds_a_place()) peer_infos[static_cast<std::size_t>(each.rank)] = each.peer_info;
    finish_round(wire::pack(rendezvous_reply::peer_infos) + wire::pack_list(peer_infos));
  }

  // Returns true if the client has been here before.
  bool resume(client& c) {
    if (last_members_.contains(wire::sha256(c.peer_info))) {
      reply(c, last_reply_);
      return true;
    }
    const auto is_same = [&](const client& other) { return other.holds_a_place() && other.peer_info == c.peer_info; };
    const auto earlier = std::ranges::find_if(clients_, is_same);
    if (earlier == clients_.end()) return false;
    c.rank = earlier->rank;
    clients_.erase(earlier);
    c.connection.send(wire::pack(rendezvous_reply::admitted));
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
    return rejected_rank_ < joined_.size() && joined_[rejected_rank_] == 0 ? rejection_ : acceptor_.last_refusal();
  }

  static std::string failure(const error& problem) {
    return wire::pack(rendezvous_reply::failure) + wire::pack_error(problem);
  }

  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < joined_.size(); ++rank)
      if (joined_[rank] == 0) ranks.push_back(static_cast<int>(rank));
    return ranks;
  }

  [[gnu::cold]] void finish_round(const std::string& result) {
    unsent_bytes_ += result.size();
    if (last_round_) ended_ = true;
    if (!joined_.empty()) {
      last_members_.clear();
      last_reply_ = result;
    }
    for (client& c : clients_) {
      if (!c.holds_a_place()) continue;
      last_members_.insert(wire::sha256(c.peer_info));
      reply(c, result);
    }
    joined_.clear();
  }

  wire::acceptor acceptor_;
  job_identity identity_;
  std::string rejection_;
  std::size_t rejected_rank_ = 0;
  std::list<client> clients_;
  std::set<std::string> last_members_;  // the digests of the last round's peer infos
  std::string last_reply_;
  std::vector<char> joined_;  // by rank; empty between rounds
  std::atomic<bool> last_round_, ended_ = false, admitted_any_ = false;
  std::atomic<std::size_t> unsent_bytes_ = 0;  // of replies that the clients have not received yet
  std::mutex lock_;                            // guards fatal_error_
  std::optional<error> fatal_error_;
  os::service_thread thread_;
};

}  // namespace rondo::detail
