// The network of control links. Rank r dials r+1, r+2, r+4, ... modulo n, so it holds 2 log2 n links, a flooded message
// reaches everyone in log2 n hops, and no rank is special. The links carry heartbeats, gossip and the start-up
// allgather.
//
// A rank forwards gossip before it acts on it, and a link keeps its order. So whoever sees a rank's link end has
// already received all that the rank knew, unless the two had been out of touch.
//
// A communicator's gossip has a scope, outside which it is received but not forwarded. A rank that has lost touch with
// a neighbour in the scope cannot count on its routes, and floods the whole job.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <iterator>
#include <list>
#include <map>
#include <optional>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/control_link.hpp>
#include <rondo/control/net/gossip.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class mesh {
 public:
  using role = control_link::role;
  using gossip_handler = std::function<void(int from, const gossip&)>;

  mesh(const wire::peer_table& ranks, const connection_manager& connections, const departure_table& departures)
      : timing{ranks.shortest_liveness(), ranks.most_ranks_per_core()},
        ranks_{ranks},
        connections_{connections},
        departures_{departures},
        hops_{static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(ranks.size() - 1)))} {
    const std::vector<int> peers = neighbours_of(ranks.rank());
    for (std::size_t i = 0; i < peers.size(); ++i)
      add_link(peers[i], link_id(i < hops_ ? ranks.rank() : peers[i], i % hops_), role::regular);
  }

  // The ranks 2^k ahead of that one, and then those 2^k behind.
  [[nodiscard]] std::vector<int> neighbours_of(int rank) const {
    std::vector<int> peers;
    for (const int direction : {1, -1})
      for (std::size_t hop = 0; hop < hops_; ++hop)
        peers.push_back((rank + (direction * (1 << hop)) + ranks_.size()) % ranks_.size());
    return peers;
  }

  [[nodiscard]] int size() const { return ranks_.size(); }
  [[nodiscard]] std::size_t hops() const { return hops_; }
  [[nodiscard]] control_time now() const { return now_; }
  [[nodiscard]] bool leaving() const { return leaving_; }
  [[nodiscard]] const gossip_cache& cache() const { return cache_; }
  // When this rank, or any of its links, was last out of touch for nearly the liveness time.
  [[nodiscard]] instant last_long_gap() const { return last_long_gap_; }

  // Those to the ranks 2^k ahead, then those to the ranks 2^k behind, and then the others.
  std::list<control_link>& links() { return links_; }
  control_link& ahead(std::size_t hop) { return *std::next(links_.begin(), static_cast<std::ptrdiff_t>(hop)); }
  control_link& behind(std::size_t hop) { return ahead(hops_ + hop); }

  // What start-up dials for the link to the rank 2^hop ahead.
  wire::connection_key first_connection(std::size_t hop) {
    return {.purpose = wire::purpose::control, .peer = ahead(hop).rank, .id = ahead(hop).id};
  }

  // Starts a link that is no part of the pattern. It dials by itself.
  control_link& open_link(int rank, role used_as) {
    ++last_serial_;
    return add_link(rank, link_id(ranks_.rank(), used_as == role::extra ? extra_hop : probe_hop, last_serial_),
                    used_as);
  }

  [[nodiscard]] bool is_own_probe(const control_link& link) const {
    return link.id % (1 << (rank_bits + hop_bits)) == link_id(ranks_.rank(), probe_hop);
  }

  // Closes a probe. If the word is lost, the other end finds the link silent and its rank alive, and closes it too.
  void close_probe(control_link& probe) {
    probe.send(wire::pack(kind::unlink));
    links_.remove_if([&](const control_link& each) { return &each == &probe; });
  }

  // Gives a connection to its link, unless it fits nowhere.
  [[gnu::cold]] void adopt(wire::connection connection) {
    const bool is_exit_watch = (connection.key.id & exit_watch::id_bit) != 0;
    control_link* const link = is_exit_watch ? find(connection.key.peer, connection.key.id & ~exit_watch::id_bit)
                                             : find_or_accept(connection.key);
    if (link == nullptr) return connection.socket.abandon();
    if (is_exit_watch) {
      link->attach_exit_watch(std::move(connection), timing);
      return send_heartbeat(*link);
    }
    const bool first = !link->connected_once;
    link->attach(std::move(connection), now_);
    greet(*link, first);
  }

  // Call it when a rank's failure has been recorded. The rank is sent the report, and after that nothing is sent to it
  // or accepted from it.
  void fence(int rank) {
    for (control_link& link : links_)
      if (link.rank == rank) fence_if_failed(link);
  }

  void send_block(std::size_t hop, std::string_view content) { ahead(hop).send(wire::pack(kind::block, content)); }

  // Floods a message. However many ranks announce one with the same key, every rank receives the one with the least
  // timestamp. Returns false for one that this rank has had before.
  bool announce(gossip item) {
    const auto breaks_route = [&](const control_link& link) {
      return link.kind == role::regular && item.is_forwarded_by(link.rank) && !is_in_touch(link);
    };
    const bool forwards = item.is_forwarded_by(ranks_.rank());
    if (forwards && !item.scope.empty() && std::ranges::any_of(links_, breaks_route)) item.scope.clear();
    const gossip_cache::novelty novelty = cache_.admit(item);
    if (forwards && novelty != gossip_cache::novelty::duplicate) {
      if (item.sticky) cache_.keep(item);
      send_to_all(packed(item));
    }
    return novelty == gossip_cache::novelty::fresh;
  }

  // Sends a message to one rank, without flooding. It is dropped unless a link leads there.
  void tell(int rank, std::string_view body) {
    for (control_link& link : links_)
      if (link.rank == rank && takes_messages(link)) return link.send(wire::pack(kind::direct, "", body, 0));
  }

  void tell_each(const member_list& ranks, std::string_view body) {
    for (control_link& link : links_)
      if (takes_messages(link) && ranks.find(link.rank) >= 0) link.send(wire::pack(kind::direct, "", body, 0));
  }

  void say_goodbye() {
    send_to_all(wire::pack(kind::goodbye));
    leaving_ = true;
  }

  // Reads the links, mends them and sends heartbeats. `elapsed` is the time for which this rank has been running since
  // the last call, and `polled` is what it has slept on, if anything. Returns whether start-up has come further.
  [[gnu::cold]] bool advance(interval elapsed, const os::poll_set& polled, const gossip_handler& on_gossip) {
    advance_clock(elapsed);
    const bool was_ready = is_ready();
    bool block_arrived = false;
    for (auto link = links_.begin(); link != links_.end();) {
      note_gap(*link);
      const std::size_t blocks = link->blocks.size();
      const bool stays = link->is_idle(polled) || read(*link, on_gossip);
      block_arrived |= link->blocks.size() != blocks;
      const bool first = !link->connected_once;
      if (stays && link->maintain(connections_, ranks_.self(), timing, now_)) greet(*link, first);
      link = stays ? std::next(link) : links_.erase(link);
    }
    if (now_.real >= next_heartbeat_) {
      for (control_link& link : links_) send_heartbeat(link);
      next_heartbeat_ = now_.real + timing.heartbeat;
    }
    return block_arrived || is_ready() != was_ready;
  }

  void watch(os::poll_set& set, instant& wake_at) {
    for (control_link& link : links_) link.watch(set, wake_at);
    wake_at = std::min(wake_at, next_heartbeat_);
  }

  // Whether the end of any neighbour would be proved.
  [[nodiscard]] bool is_ready() const { return std::ranges::none_of(links_, &control_link::awaits_exit_watch); }

  // Whether every neighbour that may still need this rank's messages has them.
  [[nodiscard]] bool delivered() const {
    return std::ranges::all_of(links_, [](const control_link& link) {
      return !link.listens() || link.said_goodbye || link.cut || link.seems_gone() || link.delivered();
    });
  }

  void close() { links_.clear(); }

  const link_timing timing;

 private:
  enum class kind : std::uint8_t { heartbeat, goodbye, unlink, block, direct, gossip, sticky_gossip };

  // A link's id holds its hop, the rank that opened it and, outside the pattern, that rank's serial number. Two ranks
  // may be each other's neighbours in both directions.
  static constexpr std::uint64_t probe_hop = 62, extra_hop = 63;
  static constexpr int hop_bits = 6, rank_bits = 21;

  static std::uint64_t link_id(int opener, std::uint64_t hop, std::uint64_t serial = 0) {
    return (((serial << rank_bits) | static_cast<unsigned>(opener)) << hop_bits) | hop;
  }

  control_link& add_link(int peer, std::uint64_t id, role used_as) {
    const bool opened_here = std::cmp_equal((id >> hop_bits) % (1 << rank_bits), ranks_.rank());
    return links_.emplace_back(pool_, ranks_.rank(), wire::connection_key{wire::purpose::control, peer, id}, used_as,
                               opened_here, now_);
  }

  control_link* find(int peer, std::uint64_t id) {
    for (control_link& link : links_)
      if (link.rank == peer && link.id == id) return &link;
    return nullptr;
  }

  // A new link is accepted only once, so a probe that has been closed is not resumed.
  control_link* find_or_accept(const wire::connection_key& key) {
    if (control_link* const known = find(key.peer, key.id)) return known;
    const std::uint64_t hop = key.id % (1 << hop_bits);
    const std::uint64_t serial = key.id >> (hop_bits + rank_bits);
    if (hop < probe_hop || key.id != link_id(key.peer, hop, serial)) return nullptr;
    if (hop == probe_hop &&
        std::exchange(last_probe_of_[key.peer], std::max(last_probe_of_[key.peer], serial)) >= serial)
      return nullptr;
    return &add_link(key.peer, key.id, hop == probe_hop ? role::probe : role::extra);
  }

  // For a link that has a new connection.
  void greet(control_link& link, bool first) {
    if (first) link.fenced = false;  // so that it gets the report
    send_heartbeat(link);
    if (!first) return;
    if (link.kind != role::probe)
      for (const gossip& old : cache_.sticky()) link.send(packed(old));
    fence_if_failed(link);
    if (leaving_ && link.listens()) link.send(wire::pack(kind::goodbye));
  }

  // Returns false if the other end has closed the link.
  bool read(control_link& link, const gossip_handler& on_gossip) {
    while (const std::optional<std::string> message = link.receive()) {
      if (link.fenced) continue;
      const bool was_silent = now_.awake - std::exchange(link.heard, now_.awake) > timing.redial;
      link.has_spoken = true;
      wire::reader in{*message};
      const kind what = in.choice(kind::sticky_gossip);
      if (what == kind::unlink && link.kind == role::probe) return false;
      if (what == kind::heartbeat) link.on_heartbeat(in, now_);
      if (was_silent) send_heartbeat(link);
      if (what == kind::goodbye) link.said_goodbye = true;
      if (what == kind::block) link.blocks.push_back(in.bytes());
      if (what < kind::direct) continue;
      const gossip item{in.bytes(), in.bytes(), in.number(), what == kind::sticky_gossip,
                        what == kind::direct ? std::vector<int>{} : in.ranks(ranks_.size())};
      if (is_believed(link, item) && (what == kind::direct || announce(item))) on_gossip(link.rank, item);
    }
    if (link.said_goodbye) link.acknowledge();
    link.check_exit_watch();
    return true;
  }

  [[nodiscard]] bool is_in_touch(const control_link& link) const {
    return link.listens() && link.healthy() && !link.said_goodbye &&
           now_.awake - link.heard <= timing.noticeable_silence;
  }

  // A neighbour that has not heard this rank for long may have heard nobody. Its reports of failures are then its own
  // trouble, and true ones also come by other links.
  [[nodiscard]] bool is_believed(const control_link& link, const gossip& item) const {
    return link.local || link.out_of_touch(now_) <= timing.long_gap ||
           wire::reader{item.body}.choice(topic::mesh_degraded) != topic::failed_rank;
  }

  // A neighbour can have dropped this rank on its own after a long gap. It can have done so on another's word after a
  // shorter one, in which this rank did not refute that.
  void note_gap(control_link& link) {
    if (!link.listens() || link.said_goodbye || link.seems_gone()) return;
    const interval gap = link.out_of_touch_in_real_time(now_);
    if (gap > timing.long_gap) last_long_gap_ = now_.real;
    if (gap > std::min(timing.refutation, timing.long_gap) && now_.real - last_long_gap_ < timing.refutation)
      link.in_doubt_until = now_.real + timing.long_gap;
  }

  [[nodiscard]] static std::string packed(const gossip& item) {
    return wire::pack(item.sticky ? kind::sticky_gossip : kind::gossip, item.key, item.body, item.timestamp) +
           wire::pack_list(item.scope);
  }

  void fence_if_failed(control_link& link) const {
    const rank_failure* const failure = departures_.failure_of(link.rank);
    if (failure == nullptr) return;
    if (link.listens()) link.send(packed(failure->notice));
    link.fenced = true;
  }

  // A link that stays cut must not fill this rank's memory. Its rank gets the gossip by other links.
  static bool takes_messages(const control_link& link) {
    return link.listens() && (!link.cut || link.backlog() < (1 << 20));
  }

  void send_to_all(std::string_view message) {
    for (control_link& link : links_)
      if (takes_messages(link)) link.send(message);
  }

  // Heartbeats also carry the stream's acknowledgements, so one that is not sent must not hold those up.
  void send_heartbeat(control_link& link) {
    if (takes_messages(link) && link.healthy()) {
      link.send(wire::pack(kind::heartbeat) + link.heartbeat(now_));
    } else if (link.listens()) {
      link.acknowledge();
    }
  }

  void advance_clock(interval elapsed) {
    const instant before = std::exchange(now_.real, clock::now());
    now_.awake += elapsed;
    if (now_.real - before > timing.long_gap) last_long_gap_ = now_.real;
    cache_.forget_old(now_.real);
  }

  const wire::peer_table& ranks_;
  const connection_manager& connections_;
  const departure_table& departures_;
  std::size_t hops_;
  control_time now_;
  wire::page_pool pool_;
  std::list<control_link> links_;
  std::uint64_t last_serial_ = 0;
  std::map<int, std::uint64_t> last_probe_of_;  // by rank, the serial number of the last probe that it has opened
  gossip_cache cache_;
  instant next_heartbeat_, last_long_gap_;
  bool leaving_ = false;
};

}  // namespace rondo::detail
