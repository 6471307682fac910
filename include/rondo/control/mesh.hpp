// The control network. Rank r dials r+1, r+2, r+4, ... round the ring, so it holds 2 log2 n links, news reaches
// everyone in log2 n hops, and no rank is special. Each link carries heartbeats, flooded news, and the start-up
// allgather.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <rondo/wire/card.hpp>
#include <rondo/wire/link.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class mesh {
 public:
  // In place of a hop, for a link to any rank.
  static constexpr std::size_t extra = 63;

  // The link of hop k leads to the rank 2^k ahead, and the one after all those to the rank 2^k behind. Extras follow.
  struct neighbour {
    int rank = 0;
    wire::link line{};
    interval silence{};
    bool owes_goodbye = true;  // on an extra link only once it has spoken: it may have been leaving already
    bool said_goodbye = false;
    std::vector<std::string> parcels{};

    [[nodiscard]] bool vanished() const { return line.ended() && owes_goodbye && !said_goodbye; }
  };

  struct item {
    std::string key, news;
  };

  [[gnu::cold]] explicit mesh(const wire::roster& ranks)
      : hops_{static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(ranks.size() - 1)))},
        pulse_{std::clamp<interval>(ranks.shortest_liveness() / 4, 1ms, 500ms)},
        neighbours_(2 * hops_) {
    for (std::size_t hop = 0; hop < hops_; ++hop) {
      ahead(hop).rank = (ranks.rank() + (1 << hop)) % ranks.size();
      behind(hop).rank = (ranks.rank() - (1 << hop) + ranks.size()) % ranks.size();
    }
  }

  [[nodiscard]] std::size_t hops() const { return hops_; }
  [[nodiscard]] interval pulse() const { return pulse_; }
  [[nodiscard]] const std::vector<neighbour>& neighbours() const { return neighbours_; }
  neighbour& ahead(std::size_t hop) { return neighbours_[hop]; }
  neighbour& behind(std::size_t hop) { return neighbours_[hops_ + hop]; }

  // Two ranks may be each other's neighbours both ways, so the ticket names the dialer as well as the hop.
  static wire::errand errand(int from, int to, std::size_t hop) {
    return {.why = wire::purpose::control, .peer = to, .ticket = (static_cast<std::uint64_t>(from) * 64) + hop};
  }
  static bool is_extra(const wire::errand& about) {
    return about.why == wire::purpose::control && about.ticket % 64 == extra;
  }

  [[gnu::cold]] void adopt(wire::connection made) {
    const std::size_t hop = made.about.ticket % 64;
    if (hop == extra) neighbours_.push_back({.rank = made.about.peer, .owes_goodbye = false});
    if (hop != extra && hop >= hops_) return;
    const bool they_dialed = std::cmp_equal(made.about.ticket / 64, made.about.peer);
    neighbour& n = hop == extra ? neighbours_.back() : they_dialed ? behind(hop) : ahead(hop);
    n.line = {std::move(made.socket), wire::link::member_limit};
    n.line.send(wire::pack(kind::heartbeat));
    for (const item& old : standing_) n.line.send(wire::pack(kind::standing_news, old.key, old.news));
  }

  void send_parcel(std::size_t hop, std::string_view content) {
    ahead(hop).line.send(wire::pack(kind::parcel, content));
  }

  // Every rank hears one piece of news with a given key, whoever and however many announce it. False if it is not new.
  // Links that are made later get the latest `standing` news too.
  [[gnu::cold]] bool announce(std::string_view key, std::string_view news, bool standing = false) {
    constexpr std::size_t most_standing = 64;
    const std::size_t digest = std::hash<std::string_view>{}(key);
    for (const std::vector<std::size_t>& generation : heard_)
      if (std::ranges::binary_search(generation, digest)) return false;
    heard_[0].insert(std::ranges::lower_bound(heard_[0], digest), digest);
    send_to_all(wire::pack(standing ? kind::standing_news : kind::news, key, news));
    if (standing) standing_.push_back({std::string{key}, std::string{news}});
    if (standing_.size() > most_standing) standing_.erase(standing_.begin());
    return true;
  }

  [[nodiscard]] const std::list<item>& standing() const { return standing_; }

  // News for one rank, which is dropped unless a link leads there.
  [[gnu::cold]] void tell(int rank, std::string_view news) {
    for (neighbour& n : neighbours_)
      if (n.rank == rank && n.line.open()) return n.line.send(wire::pack(kind::note, "", news));
  }

  void say_goodbye() { send_to_all(wire::pack(kind::goodbye)); }

  // `elapsed` is the time that this rank itself has been awake since the last call. Returns whether a parcel came.
  [[gnu::cold]] bool advance(interval elapsed, const std::function<void(int from, std::string_view)>& on_news) {
    bool parcel_came = false;
    for (neighbour& n : neighbours_) {
      if (!n.line.open()) continue;
      n.line.flush();
      n.silence += elapsed;
      while (const std::optional<std::string> message = n.line.receive()) {
        n.silence = {};
        n.owes_goodbye = true;
        wire::reader in{*message};
        const kind what = in.choice(kind::standing_news);
        n.said_goodbye |= what == kind::goodbye;
        parcel_came |= what == kind::parcel;
        if (what == kind::parcel) n.parcels.push_back(in.bytes());
        if (what < kind::note) continue;
        const std::string_view key = in.view();
        const std::string_view news = in.view();
        if (what == kind::note || announce(key, news, what == kind::standing_news)) on_news(n.rank, news);
      }
    }
    keep_time();
    return parcel_came;
  }

  [[gnu::cold]] void watch(os::poll_set& set) const {
    for (const neighbour& n : neighbours_) n.line.watch(set);
  }

  [[nodiscard, gnu::cold]] bool delivered() {
    for (neighbour& n : neighbours_)
      if (n.line.open()) n.line.flush();
    return std::ranges::all_of(neighbours_, [](const neighbour& n) { return n.line.delivered(); });
  }

  void close() { neighbours_.clear(); }

 private:
  enum class kind : std::uint8_t { heartbeat, goodbye, parcel, note, news, standing_news };

  [[gnu::cold]] void send_to_all(std::string_view message) {
    for (neighbour& n : neighbours_)
      if (n.line.open()) n.line.send(message);
  }

  [[gnu::cold]] void keep_time() {
    const instant now = clock::now();
    if (now >= next_beat_) {
      send_to_all(wire::pack(kind::heartbeat));
      next_beat_ = now + pulse_;
    }
    if (now >= next_forgetting_) {
      heard_[1] = std::exchange(heard_[0], {});
      next_forgetting_ = now + 1min;
    }
  }

  std::size_t hops_;
  interval pulse_;
  std::vector<neighbour> neighbours_;
  std::array<std::vector<std::size_t>, 2> heard_;  // sorted digests of the keys of this minute and the last
  std::list<item> standing_;
  instant next_beat_, next_forgetting_;
};

}  // namespace rondo::detail
