// The meeting point: a thread that collects a card from every rank and then hands all of them to each.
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

enum class guest_says : std::uint8_t { join, who_is_missing, fail_locally };
enum class server_says : std::uint8_t { cards, missing, failure };

class rendezvous_server {
 public:
  enum lifetime : std::uint8_t { one_round, many_rounds };

  // Guests must agree with `identity`, and with those before them.
  [[gnu::cold]] rendezvous_server(std::vector<os::descriptor> listeners, wire::credentials pass, lifetime rounds,
                                  job_identity identity = {})
      : door_{std::move(listeners), std::move(pass)}, identity_{std::move(identity)}, last_round_{rounds == one_round} {
    thread_.start([this] { serve(); });
  }
  rendezvous_server(const rendezvous_server&) = delete;
  rendezvous_server& operator=(const rendezvous_server&) = delete;

  // One guest having its answer does not mean that all have. But this rank answers no dial yet, so if it waited long
  // for a guest that is cut off, the others would blame it instead.
  [[gnu::cold]] ~rendezvous_server() {
    std::size_t seen = 0;
    for (instant moved = clock::now(); owed_ != 0 && clock::now() - moved < 2s; os::sleep_for(200us))
      if (const std::size_t now = owed_; std::exchange(seen, now) != now) moved = clock::now();
    thread_.stop();
  }

  void end_after_this_round() { last_round_ = true; }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool has_had_guests() const { return had_guests_; }

  // For a launcher that has seen a rank exit: every round from now on fails at once.
  [[gnu::cold]] void report_exit(int rank, std::string_view how) {
    const std::scoped_lock guard{lock_};
    if (!doom_) doom_ = error{errc::peer_lost, text("rank ", rank, " ", how, " before it joined the job"), {rank}};
    thread_.wake();
  }

 private:
  static constexpr std::size_t longest_message = 1 << 20;

  struct guest {
    wire::message_socket line;
    int rank = -1;  // until it has been admitted
    std::string card;
    bool answered = false;
  };

  [[gnu::cold]] void serve() {
    for (os::poll_set set; thread_.sleep(set, set.empty() ? 0s : 1s);) {
      try {
        advance();
      } catch (const error& problem) {
        answer_all(failure(problem), failure(problem));
      }
      set.clear();
      door_.watch(set);
      std::erase_if(guests_, [](const guest& g) { return g.line.ended(); });
      for (const guest& g : guests_) g.line.watch(set);
      std::size_t bytes = 0;
      for (const guest& g : guests_) bytes += g.answered ? g.line.undelivered() : 0;
      owed_ = bytes;
      if (set.empty()) return;
    }
  }

  [[gnu::cold]] void advance() {
    std::vector<wire::connection> proven;
    door_.advance(proven);
    for (wire::connection& c : proven) guests_.emplace_back().line = {std::move(c.socket), longest_message};
    for (guest& g : guests_) {
      g.line.flush();
      while (const std::optional<std::string> message = g.line.receive())
        if (!g.answered) hear(g, *message);
      if (g.line.ended() && g.rank >= 0 && !g.answered)
        blame(g.rank, errc::peer_lost, "rank ", g.rank, " died or gave up during start-up");
    }
    const std::scoped_lock guard{lock_};
    if (doom_ && !present_.empty()) throw error{*doom_};
  }

  [[gnu::cold]] void hear(guest& g, const std::string& message) {
    wire::reader in{message};
    switch (in.choice(guest_says::fail_locally)) {
      case guest_says::join: return admit(g, in);
      case guest_says::who_is_missing:
        return g.line.send(wire::pack(server_says::missing) + wire::pack_list(missing()) + wire::pack(refusal()));
      case guest_says::fail_locally: throw never_came(missing(), interval{in.number(never.count())}, refusal());
    }
  }

  [[gnu::cold]] void admit(guest& g, wire::reader& in) {
    const auto size = static_cast<std::size_t>(in.index());
    const int rank = in.index(static_cast<int>(size));
    g.card = in.bytes();
    const job_identity identity = job_identity::read(in);
    if (const std::optional<std::string> conflict = identity_.conflict_with(identity))
      return refuse(g, rank, *conflict);
    identity_.merge(identity);
    g.rank = rank;
    had_guests_ = true;
    if (present_.empty()) present_.resize(size);
    if (size != present_.size())
      blame(g.rank, errc::mismatch, "rank ", g.rank, " came for a job of ", size, " ranks, but others for one of ",
            present_.size(), "\nGive all ranks the same size, and each job its own rendezvous.");
    if (std::exchange(present_.at(static_cast<std::size_t>(g.rank)), 1) != 0)
      blame(g.rank, errc::bootstrap, "two processes claim to be rank ", g.rank,
            "\nGive each process its own rank, and each job its own rendezvous.");
    if (std::ranges::find(present_, 0) != present_.end()) return;
    std::vector<std::string> cards(size);
    for (guest& each : guests_)
      if (each.rank >= 0 && !each.answered) cards[static_cast<std::size_t>(each.rank)] = std::move(each.card);
    const error too_late{errc::bootstrap,
                         "the job at the rendezvous has started without this process\nGive each process its own rank, "
                         "and each job its own rendezvous."};
    answer_all(wire::pack(server_says::cards) + wire::pack_list(cards), failure(too_late));
  }

  // Only the stranger fails, and the round goes on.
  [[gnu::cold]] void refuse(guest& g, int rank, std::string_view conflict) {
    refused_rank_ = static_cast<std::size_t>(rank);
    refusal_ = explain_refusal(rank, conflict);
    g.answered = true;
    g.line.send(failure({errc::bootstrap, refusal_, {rank}}));
  }

  // The latest, if its rank is still missing.
  [[nodiscard, gnu::cold]] std::string_view refusal() const {
    return refused_rank_ < present_.size() && present_[refused_rank_] == 0 ? refusal_ : std::string_view{};
  }

  [[gnu::cold]] static std::string failure(const error& problem) {
    return wire::pack(server_says::failure) + wire::pack_error(problem);
  }

  [[nodiscard, gnu::cold]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < present_.size(); ++rank)
      if (present_[rank] == 0) ranks.push_back(static_cast<int>(rank));
    return ranks;
  }

  // The door closes first, so that a rank that joins again at once cannot reach a server that is about to go.
  [[gnu::cold]] void answer_all(const std::string& answer, const std::string& to_the_unadmitted) {
    owed_ += answer.size();
    if (last_round_) {
      door_.close();
      ended_ = true;
    }
    for (guest& g : guests_)
      if ((g.rank >= 0 || ended_) && !std::exchange(g.answered, true))
        g.line.send(g.rank >= 0 ? answer : to_the_unadmitted);
    present_.clear();
  }

  wire::acceptor door_;
  job_identity identity_;
  std::string refusal_;
  std::size_t refused_rank_ = 0;
  std::list<guest> guests_;
  std::vector<char> present_;  // by rank; empty between rounds
  std::atomic<bool> last_round_, ended_ = false, had_guests_ = false;
  std::atomic<std::size_t> owed_ = 0;  // bytes of answers
  std::mutex lock_;                    // guards doom_
  std::optional<error> doom_;
  os::service_thread thread_;
};

}  // namespace rondo::detail
