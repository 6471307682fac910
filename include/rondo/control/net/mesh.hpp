// The network of control links. Rank r dials r+1, r+2, r+4, ... modulo n, so it holds 2 log2 n links, a flooded message
// reaches everyone in log2 n hops, and no rank is special. The links carry heartbeats, gossip and the start-up
// allgather.
//
// A rank forwards gossip before it acts on it, and a link keeps its order. So whoever sees a rank's link end has
// already received all that the rank knew.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/gossip.hpp>
#include <rondo/wire/message_socket.hpp>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class mesh {
 public:
  // The hop number of a link that is no part of this pattern, and may lead to any rank.
  static constexpr std::size_t extra = 63;

  // One link. The list holds those to the ranks 2^k ahead, then those to the ranks 2^k behind, and then the extra ones.
  struct neighbour {
    int rank = 0;
    wire::message_socket socket{};
    interval silence{};        // since its last message, counting only time in which this rank was running
    bool owes_goodbye = true;  // on an extra link only once it has spoken, since it may have been leaving already
    bool said_goodbye = false;
    bool fenced = false;                // its rank has been reported as failed
    bool local = false;                 // the socket shows that both ends are on one host
    std::vector<std::string> blocks{};  // of the start-up allgather, until they are taken

    // After a gap of nearly the liveness time, whichever side caused it, the peer may have dropped this rank and gone
    // on. A hang-up then does not prove its death, until the two have been in touch for as long again.
    instant heard = clock::now(), in_doubt_until{};

    [[nodiscard]] bool listens() const { return socket.open() && !fenced; }
    [[nodiscard]] bool vanished() const { return socket.ended() && owes_goodbye && !said_goodbye; }
    [[nodiscard]] bool surely_gone() const {
      return said_goodbye || (socket.hung_up() && clock::now() >= in_doubt_until);
    }
  };

  mesh(const wire::peer_table& ranks, const departure_table& departures)
      : departures_{departures},
        hops_{static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(ranks.size() - 1)))},
        heartbeat_period_{std::clamp<interval>(ranks.shortest_liveness() / 4, 1ms, 500ms)},
        long_gap_{ranks.shortest_liveness() - heartbeat_period_},
        neighbours_(2 * hops_) {
    for (std::size_t hop = 0; hop < hops_; ++hop) {
      ahead(hop).rank = (ranks.rank() + (1 << hop)) % ranks.size();
      behind(hop).rank = (ranks.rank() - (1 << hop) + ranks.size()) % ranks.size();
    }
  }

  [[nodiscard]] std::size_t hops() const { return hops_; }
  [[nodiscard]] interval heartbeat_period() const { return heartbeat_period_; }
  [[nodiscard]] const std::vector<neighbour>& neighbours() const { return neighbours_; }
  [[nodiscard]] const gossip_cache& cache() const { return cache_; }
  // When this rank, or any of its links, was last out of touch for nearly the liveness time.
  [[nodiscard]] instant last_long_gap() const { return last_long_gap_; }
  neighbour& ahead(std::size_t hop) { return neighbours_[hop]; }
  neighbour& behind(std::size_t hop) { return neighbours_[hops_ + hop]; }

  // Two ranks may be each other's neighbours in both directions, so the id holds the dialing rank as well as the hop.
  static wire::connection_key link_key(int from, int to, std::size_t hop) {
    return {.purpose = wire::purpose::control, .peer = to, .id = (static_cast<std::uint64_t>(from) * 64) + hop};
  }
  static bool is_extra(const wire::connection_key& key) {
    return key.purpose == wire::purpose::control && key.id % 64 == extra;
  }

  // Takes a new connection as a link, unless it fits nowhere.
  [[gnu::cold]] void adopt(wire::connection connection) {
    const std::size_t hop = connection.key.id % 64;
    if (hop == extra && std::ranges::count(neighbours_, connection.key.peer, &neighbour::rank) >= 4) return;
    if (hop == extra) neighbours_.push_back({.rank = connection.key.peer, .owes_goodbye = false});
    if (hop != extra && hop >= hops_) return;
    const bool they_dialed = std::cmp_equal(connection.key.id / 64, connection.key.peer);
    neighbour& n = hop == extra ? neighbours_.back() : they_dialed ? behind(hop) : ahead(hop);
    if (n.rank != connection.key.peer) return;
    n.local = stays_in_host(connection.socket);
    n.socket = {std::move(connection.socket), wire::message_socket::max_message_bytes};
    n.heard = clock::now();
    n.socket.send(wire::pack(kind::heartbeat));
    for (const gossip& old : cache_.sticky()) n.socket.send(packed(old));
    fence_if_failed(n);
  }

  // Call it when a rank's failure has been recorded. The rank is sent the report, and after that nothing is sent to it
  // or accepted from it.
  void fence(int rank) {
    for (neighbour& n : neighbours_)
      if (n.rank == rank) fence_if_failed(n);
  }

  void send_block(std::size_t hop, std::string_view content) {
    ahead(hop).socket.send(wire::pack(kind::block, content));
  }

  // Floods a message. However many ranks announce one with the same key, every rank receives the one with the least
  // timestamp. Returns false, and sends nothing, for a duplicate.
  bool announce(const gossip& item) {
    if (!cache_.admit(item)) return false;
    send_to_all(packed(item));
    return true;
  }

  // Sends a message to one rank, without flooding. It is dropped unless a link leads there.
  void tell(int rank, std::string_view body) {
    for (neighbour& n : neighbours_)
      if (n.rank == rank && n.listens()) return n.socket.send(wire::pack(kind::direct, "", body, 0));
  }

  void tell_each(const std::vector<int>& ranks, std::string_view body) {
    for (neighbour& n : neighbours_)
      if (n.listens() && std::ranges::find(ranks, n.rank) != ranks.end())
        n.socket.send(wire::pack(kind::direct, "", body, 0));
  }

  void say_goodbye() { send_to_all(wire::pack(kind::goodbye)); }

  // Sends heartbeats and reads all links. `elapsed` is the time for which this rank has been running since the last
  // call. Returns whether a block of the allgather has arrived.
  [[gnu::cold]] bool advance(interval elapsed, const std::function<void(int from, const gossip&)>& on_gossip) {
    bool block_arrived = false;
    advance_clock();
    for (neighbour& n : neighbours_) {
      if (!n.socket.open()) continue;
      n.socket.flush();
      n.silence += elapsed;
      if (now_ - n.heard > long_gap_ && !n.fenced) {
        n.in_doubt_until = now_ + long_gap_;
        last_long_gap_ = now_;
      }
      while (const std::optional<std::string> message = n.socket.receive()) {
        if (n.fenced) continue;
        n.heard = now_;
        n.silence = {};
        n.owes_goodbye = true;
        wire::reader in{*message};
        const kind what = in.choice(kind::sticky_gossip);
        n.said_goodbye |= what == kind::goodbye;
        block_arrived |= what == kind::block;
        if (what == kind::block) n.blocks.push_back(in.bytes());
        if (what < kind::direct) continue;
        const gossip item{in.bytes(), in.bytes(), in.number(), what == kind::sticky_gossip};
        if (what == kind::direct || announce(item)) on_gossip(n.rank, item);
      }
    }
    return block_arrived;
  }

  void watch(os::poll_set& set) const {
    for (const neighbour& n : neighbours_) n.socket.watch(set);
  }

  [[nodiscard]] bool delivered() {
    for (neighbour& n : neighbours_)
      if (n.socket.open()) n.socket.flush();
    return std::ranges::all_of(neighbours_, [](const neighbour& n) { return n.fenced || n.socket.delivered(); });
  }

  void close() { neighbours_.clear(); }

 private:
  enum class kind : std::uint8_t { heartbeat, goodbye, block, direct, gossip, sticky_gossip };

  [[nodiscard]] static std::string packed(const gossip& item) {
    return wire::pack(item.sticky ? kind::sticky_gossip : kind::gossip, item.key, item.body, item.timestamp);
  }

  // Asks the socket, because two ranks' equal network identities prove nothing: cloned virtual machines have them, and
  // so do hosts without /proc.
  static bool stays_in_host(const os::descriptor& socket) {
    sockaddr_storage own{};
    socklen_t length = sizeof own;
    if (::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &length) != 0) return false;
    const std::optional<os::address> ip = os::address::from(reinterpret_cast<const sockaddr*>(&own));
    return ip ? ip->loopback() : own.ss_family == AF_UNIX;
  }

  void fence_if_failed(neighbour& n) const {
    for (const departure_table::entry& peer : departures_.entries()) {
      if (peer.job_rank != n.rank || !peer.failure) continue;
      if (n.listens()) n.socket.send(packed(peer.failure->notice));
      n.fenced = true;
    }
  }

  void send_to_all(std::string_view message) {
    for (neighbour& n : neighbours_)
      if (n.listens()) n.socket.send(message);
  }

  void advance_clock() {
    const instant before = std::exchange(now_, clock::now());
    if (now_ - before > long_gap_) last_long_gap_ = now_;
    cache_.forget_old(now_);
    if (now_ < next_heartbeat_) return;
    send_to_all(wire::pack(kind::heartbeat));
    next_heartbeat_ = now_ + heartbeat_period_;
  }

  const departure_table& departures_;
  std::size_t hops_;
  interval heartbeat_period_, long_gap_;
  std::vector<neighbour> neighbours_;
  gossip_cache cache_;
  instant now_ = clock::now(), next_heartbeat_, last_long_gap_;
};

}  // namespace rondo::detail
