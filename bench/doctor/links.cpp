#include "links.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
#include <vector>

namespace doctor {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

constexpr int max_rounds = 64;
constexpr std::size_t max_message_bytes = 16 << 20;

class prober {
 public:
  explicit prober(rondo::communicator& hosts) : hosts_{hosts} {}

  // Both ends call this, and each gets the link that starts at itself.
  link probe(int peer) {
    if (hosts_.rank() > peer) echo(peer);
    // The shortest trip counts, since on a busy host most of them wait for a core.
    double trip = round_trip(peer, 0);
    const auto end = clock::now() + 50ms;
    for (int trips = 1; trips < 200 && (trips < 5 || clock::now() < end); ++trips)
      trip = std::min(trip, round_trip(peer, 0));

    // Messages grow until one takes a while, so that a slow link costs no more time than a fast one.
    std::size_t bytes = 64 << 10;
    while (bytes < max_message_bytes && round_trip(peer, bytes) < 0.01) bytes *= 4;
    const double seconds = std::min({round_trip(peer, bytes), round_trip(peer, bytes), round_trip(peer, bytes)});
    hosts_.send(std::span{&done, 1}, peer);
    if (hosts_.rank() < peer) echo(peer);
    return {hosts_.rank(), peer, trip / 2 * 1e6, static_cast<double>(bytes) / seconds / 1e9};
  }

 private:
  static constexpr std::size_t done = max_message_bytes + 1;

  double round_trip(int peer, std::size_t bytes) {
    const auto start = clock::now();
    hosts_.send(std::span{&bytes, 1}, peer);
    if (bytes > 0) hosts_.send(std::span{buffer_}.first(bytes), peer);
    hosts_.recv(std::span{&bytes, 1}, peer);
    return std::chrono::duration<double>{clock::now() - start}.count();
  }

  void echo(int peer) {
    for (std::size_t bytes = 0;;) {
      hosts_.recv(std::span{&bytes, 1}, peer);
      if (bytes >= done) return;
      if (bytes > 0) hosts_.recv(std::span{buffer_}.first(bytes), peer);
      hosts_.send(std::span{&bytes, 1}, peer);
    }
  }

  rondo::communicator& hosts_;
  std::vector<std::byte> buffer_{max_message_bytes};
};

// One bad host of three spoils most links, so links are compared with the better quartile and not with the median.
struct reference_link {
  explicit reference_link(std::vector<link> links) {
    std::ranges::sort(links, {}, &link::latency_us);
    latency_us = links[links.size() / 4].latency_us;
    std::ranges::sort(links, std::greater{}, &link::bandwidth_gb_s);
    bandwidth_gb_s = links[links.size() / 4].bandwidth_gb_s;
  }

  [[nodiscard]] bool slow(const link& l) const {
    return l.bandwidth_gb_s < bandwidth_gb_s / 3 || l.latency_us > (3 * latency_us) + 50;
  }

  double latency_us = 0, bandwidth_gb_s = 0;
};

std::vector<link> allgather_links(rondo::communicator& hosts, const std::vector<link>& mine) {
  std::vector<link> all(mine.size() * static_cast<std::size_t>(hosts.size()));
  hosts.allgather(mine, all);
  std::erase_if(all, [](const link& l) { return l.from < 0; });
  return all;
}

}  // namespace

// In round r, hosts whose numbers add up to r are partners, so every pair meets once.
std::vector<link> measure_links(rondo::communicator& hosts) {
  const int count = hosts.size();
  const int self = hosts.rank();
  if (count == 1) return {};
  prober tool{hosts};
  std::vector<link> mine;
  for (int round = 0; round < std::min(count, max_rounds); ++round) {
    const int peer = (round + count - self) % count;
    hosts.barrier();
    mine.push_back(peer == self ? link{} : tool.probe(peer));
  }

  // Pairs may have slowed each other down, so the links that look slow are timed again, one at a time.
  std::vector<link> all = allgather_links(hosts, mine);
  const reference_link first_reference{all};
  std::vector<std::array<int, 2>> suspects;
  for (const link& l : all)
    if (const std::array pair{std::min(l.from, l.to), std::max(l.from, l.to)};
        first_reference.slow(l) && suspects.size() < max_rounds && std::ranges::count(suspects, pair) == 0)
      suspects.push_back(pair);
  for (const auto& [low, high] : suspects) {
    hosts.barrier();
    if (self != low && self != high) continue;
    const link again = tool.probe(low + high - self);
    link& best = *std::ranges::find(mine, again.to, &link::to);
    best.latency_us = std::min(best.latency_us, again.latency_us);
    best.bandwidth_gb_s = std::max(best.bandwidth_gb_s, again.bandwidth_gb_s);
  }

  all = allgather_links(hosts, mine);
  const reference_link usual{all};
  for (link& l : all) l.slow = usual.slow(l);
  return all;
}

}  // namespace doctor
