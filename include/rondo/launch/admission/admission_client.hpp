// A newcomer's start-up exchange: it queues at every member that its ticket names, until one sends it the table of the
// larger job. admission_server.hpp shows the messages.
#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <rondo/launch/admission/admission_server.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct admission {
  exchange_result exchange;
  int members = 0;  // the ranks that are no newcomers
};

class admission_client {
 public:
  admission_client(const settings& config, const ticket_source& source, const std::string& peer_info)
      : config_{config}, source_{source}, peer_info_{peer_info} {}

  // The ticket is read again now and then, since the members that it names may all be replaced meanwhile.
  [[gnu::cold]] admission wait() {
    startup_wait wait{config_};
    follow_newest_ticket();
    for (stopwatch since_reading;;) {
      for (member& each : members_)
        if (std::optional<admission> admitted = advance(each)) return *std::move(admitted);
      if (all_are_gone() || since_reading.elapsed() > 500ms) {
        follow_newest_ticket();
        since_reading = stopwatch{};
      }
      if (all_are_gone())
        fail(errc::peer_lost, "none of the ranks that the ticket names is there (", first_failure(),
             ")\nThe job has ended, or the ticket is too old or another job's.");
      if (wait.time_to_warn()) wait.warn("the job to admit this newcomer", likely_cause());
      if (wait.expired())
        fail(errc::timeout, "this newcomer was not admitted within ", to_string(wait.waited()), "; ", likely_cause());
      os::poll_set set;
      instant wake_at = instant::max();
      for (const member& each : members_) {
        each.connection.watch(set);
        if (each.dial) each.dial->watch(set, wake_at);
      }
      wait.pause(std::move(set), wake_at);
    }
  }

 private:
  // It has a dial or a connection, never both.
  struct member {
    wire::contact_info contact;
    std::optional<wire::dialer> dial{};
    wire::message_socket connection{};

    [[nodiscard]] bool is_gone() const {
      return dial && dial->exhausted() && (dial->refused() != wire::refusals::none || !dial->has_routes());
    }
  };

  [[nodiscard]] bool all_are_gone() const { return std::ranges::all_of(members_, &member::is_gone); }

  [[nodiscard]] std::string first_failure() const {
    for (const member& each : members_)
      if (each.dial) return each.dial->report();
    return "";
  }

  [[nodiscard]] std::string likely_cause() const {
    if (std::ranges::any_of(members_, [](const member& each) { return each.connection.open(); }))
      return "it is in the queue, but the job has not called grow()";
    return text("it cannot reach any rank that the ticket names (", first_failure(), ")");
  }

  void follow_newest_ticket() {
    ticket newest = source_.newest();
    if (std::exchange(key_, newest.key) != key_) members_.clear();
    const auto id_of = [](const member& each) { return ticket::server_id(each.contact); };
    members_.remove_if(
        [&](const member& each) { return std::ranges::count(newest.members, id_of(each), ticket::server_id) == 0; });
    for (wire::contact_info& contact : newest.members)
      if (std::ranges::count(members_, ticket::server_id(contact), id_of) == 0)
        start_dial(members_.emplace_back(member{std::move(contact)}));
  }

  void start_dial(member& to) const {
    to.connection = {};
    to.dial.emplace(wire::dial_request{wire::routes_to(to.contact, os::network_identity(), os::list_interfaces()),
                                       ticket::server_id(to.contact),
                                       {},
                                       wire::first_retry_period(config_.liveness)},
                    wire::credentials{.security = config_.security, .shared_key = key_});
  }

  void continue_dial(member& to, wire::dialer& dial) const {
    wire::connection made = dial.advance();
    if (const std::optional<wire::rejection>& rejected = dial.rejected())
      fail(rejected->code, "the job refuses this newcomer (", dial.report(), ")\n",
           rejected->wrong_key ? "The ticket's key is not the job's." : rejected->advice);
    if (!made) return;
    to.dial.reset();
    os::keep_alive(made.socket.descriptor(), wire::keep_alive_period(config_.liveness));
    os::fail_if_unanswered(made.socket.descriptor(), wire::keep_alive_period(config_.liveness));
    to.connection = {std::move(made.socket), wire::max_message_bytes};
    to.connection.send(peer_info_);
  }

  std::optional<admission> advance(member& at) const {
    if (at.dial) continue_dial(at, *at.dial);
    if (at.dial) return std::nullopt;
    at.connection.flush();
    while (const std::optional<std::string> reply = at.connection.receive()) {
      wire::reader in{*reply};
      switch (in.choice(admission_reply::peer_infos)) {
        case admission_reply::refusal: throw wire::read_error(in);
        case admission_reply::ping: at.connection.send(""); break;
        case admission_reply::peer_infos: at.connection.send(""); return read_table(in);
      }
    }
    if (at.connection.ended()) start_dial(at);
    return std::nullopt;
  }

  admission read_table(wire::reader& in) const {
    const int rank = in.index();
    const int members = in.index(rank + 1);
    std::vector<std::string> peer_infos = in.strings();
    if (rank >= std::ssize(peer_infos)) wire::reader::malformed();
    return {{.peer_infos = std::move(peer_infos), .shared_key = key_, .rank = rank}, members};
  }

  const settings& config_;
  const ticket_source& source_;
  const std::string& peer_info_;
  std::string key_;
  std::list<member> members_;
};

}  // namespace rondo::detail
