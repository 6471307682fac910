// The rendezvous server: a thread that collects the peer info (addresses and settings) of every rank, and then sends
// the whole table to each. That is one round. An error in a round goes to all ranks that have joined it.
//
//   request                                 reply
//   join: size, rank, peer info, identity   peer_infos, once all ranks have joined; or failure
//   list_missing                            missing: the ranks that have not joined
//   timed_out: the client's timeout         failure, to all
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/launch/job_identity.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/acceptor.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

enum class rendezvous_request : std::uint8_t { join, list_missing, timed_out };
enum class rendezvous_reply : std::uint8_t { peer_infos, missing, failure };

class rendezvous_server {
 public:
  enum lifetime : std::uint8_t { one_round, many_rounds };

  // A client is admitted only if its job identity agrees with `identity`, and with those of the clients before it.
  rendezvous_server(std::vector<os::descriptor> listeners, wire::credentials credentials, lifetime rounds,
                    job_identity identity = {})
      : acceptor_{std::move(listeners), std::move(credentials)},
        identity_{std::move(identity)},
        last_round_{rounds == one_round} {
    thread_.start([this] { serve(); });
  }
  rendezvous_server(const rendezvous_server&) = delete;
  rendezvous_server& operator=(const rendezvous_server&) = delete;

  // Lets the replies drain first: this rank may have its own while others are still being sent. It gives up after 2 s
  // with no progress. This rank accepts no connection from its peers meanwhile, so if it waited long for a client that
  // is cut off, they would blame it instead.
  ~rendezvous_server() {
    std::size_t last_unsent = 0;
    instant last_progress = clock::now();
    while (unsent_bytes_ != 0 && clock::now() - last_progress < 2s) {
      const std::size_t unsent = unsent_bytes_;
      if (unsent != last_unsent) last_progress = clock::now();
      last_unsent = unsent;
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
  };

  // The thread's loop. It ends when it is stopped, or when the last round is over and all clients have disconnected.
  [[gnu::cold]] void serve() {
    for (os::poll_set set; thread_.sleep(set, set.empty() ? 0s : 1s);) {
      try {
        advance();
      } catch (const error& problem) {
        finish_round(failure(problem), failure(problem));
      }
      set.clear();
      acceptor_.watch(set);
      std::erase_if(clients_, [](const client& c) { return c.connection.ended(); });
      for (const client& c : clients_) c.connection.watch(set);
      std::size_t bytes = 0;
      for (const client& c : clients_) bytes += c.replied ? c.connection.undelivered() : 0;
      unsent_bytes_ = bytes;
      if (set.empty()) return;
    }
  }

  [[gnu::cold]] void advance() {
    std::vector<wire::connection> authenticated;
    acceptor_.advance(authenticated);
    for (wire::connection& accepted : authenticated)
      clients_.emplace_back().connection = {std::move(accepted.socket), max_message_bytes};
    for (client& c : clients_) {
      c.connection.flush();
      while (const std::optional<std::string> message = c.connection.receive())
        if (!c.replied) handle_request(c, *message);
      if (c.connection.ended() && c.rank >= 0 && !c.replied)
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
    if (std::ranges::find(joined_, 0) != joined_.end()) return;
    std::vector<std::string> peer_infos(size);
    for (client& each : clients_)
      if (each.rank >= 0 && !each.replied) peer_infos[static_cast<std::size_t>(each.rank)] = std::move(each.peer_info);
    const error too_late{errc::bootstrap,
                         "the job at the rendezvous has started without this process\nGive each process its own rank, "
                         "and each job its own rendezvous."};
    finish_round(wire::pack(rendezvous_reply::peer_infos) + wire::pack_list(peer_infos), failure(too_late));
  }

  // Turns away a process of another job. Only that process fails, and the round goes on.
  void reject(client& c, int rank, std::string_view conflict) {
    rejected_rank_ = static_cast<std::size_t>(rank);
    rejection_ = rejection_message(rank, conflict);
    c.replied = true;
    c.connection.send(failure({errc::bootstrap, rejection_, {rank}}));
  }

  // The latest rejection, if that rank is still missing: it is then the likely cause of the wait.
  [[nodiscard]] std::string_view pending_rejection() const {
    return rejected_rank_ < joined_.size() && joined_[rejected_rank_] == 0 ? rejection_ : std::string_view{};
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

  // After the last round the listeners close before the replies go out. Otherwise a rank that joins again at once could
  // reach this server just before it ends.
  [[gnu::cold]] void finish_round(const std::string& reply, const std::string& reply_if_not_admitted) {
    unsent_bytes_ += reply.size();
    if (last_round_) {
      acceptor_.close();
      ended_ = true;
    }
    for (client& c : clients_) {
      const bool admitted = c.rank >= 0;
      if (c.replied || (!admitted && !ended_)) continue;  // one that is not admitted yet waits for the next round
      c.replied = true;
      c.connection.send(admitted ? reply : reply_if_not_admitted);
    }
    joined_.clear();
  }

  wire::acceptor acceptor_;
  job_identity identity_;
  std::string rejection_;
  std::size_t rejected_rank_ = 0;
  std::list<client> clients_;
  std::vector<char> joined_;  // by rank; empty between rounds
  std::atomic<bool> last_round_, ended_ = false, admitted_any_ = false;
  std::atomic<std::size_t> unsent_bytes_ = 0;  // of replies that the clients have not received yet
  std::mutex lock_;                            // guards fatal_error_
  std::optional<error> fatal_error_;
  os::service_thread thread_;
};

}  // namespace rondo::detail
