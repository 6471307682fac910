// The information that each rank publishes at start-up, and the table of it that every rank keeps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <rondo/core/core_contention.hpp>
#include <rondo/core/duration.hpp>
#include <rondo/core/locality.hpp>
#include <rondo/core/version.hpp>
#include <rondo/wire/connect/handshake.hpp>
#include <rondo/wire/contact_info.hpp>
#include <rondo/wire/security/key_pair.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

struct peer_info {
  int rank = 0;
  std::string host;
  std::uint64_t pid = 0;
  std::string nonce;         // this rank's random contribution to the job's keys
  std::string public_key{};  // empty unless the job needs one
  contact_info contact;
  std::string transport, algorithms;                    // must be the same on all ranks
  security_level security = security_level::encrypted;  // and so must this
  std::string networks{};                               // those that its host has adapters for, such as "ucx,ofi"
  interval liveness{};
  interval join_time{};  // the wall time
  std::string affinity;  // the CPU mask
  std::uint64_t descriptor_limit = 0;
  bool shares_memory = false, has_gpu = false;
  std::string gpu_bus{};  // the PCI address of its GPU, if it has named one
  locality location{};    // only its package, NUMA node and L3 cache are sent

  // What a dialer asks for. A rank knows its own before it has joined.
  [[nodiscard]] std::string acceptor_id() const { return hmac("acceptor", nonce).substr(0, 16); }

  // The wire version comes first in every release, so that any two releases can report a mismatch.
  [[nodiscard]] std::string pack(int size) const {
    return wire::pack(wire_version, size, rank, host, pid, nonce, public_key, transport, algorithms, security, networks,
                      liveness.count(), join_time.count(), affinity, descriptor_limit, shares_memory, has_gpu, gpu_bus,
                      location.package + 1, location.numa_node + 1, location.l3 + 1) +
           contact.pack();
  }

  // For what a process of this release has packed.
  static peer_info unpack(std::string_view packed) {
    reader in{packed};
    if (in.number() != wire_version) reader::malformed();
    in.number();
    return read(in);
  }

  // The caller has already read the version and the size.
  [[gnu::cold]] static peer_info read(reader& in) {
    peer_info info;
    info.rank = in.index();
    info.host = in.bytes();
    info.pid = in.number();
    info.nonce = in.bytes();
    info.public_key = in.bytes();
    info.transport = in.bytes();
    info.algorithms = in.bytes();
    info.security = in.choice(security_level::open);
    info.networks = in.bytes();
    info.liveness = interval{in.number(never.count())};
    info.join_time = interval{in.number(4 * never.count())};
    info.affinity = in.bytes();
    info.descriptor_limit = in.number();
    info.shares_memory = in.number(1) != 0;
    info.has_gpu = in.number(1) != 0;
    info.gpu_bus = in.bytes();
    for (int* const number : {&info.location.package, &info.location.numa_node, &info.location.l3})
      *number = in.index() - 1;
    info.contact = contact_info::read(in);
    return info;
  }
};

// Throws unless `value` is the same for every rank. Those who differ from the most common value are at fault.
[[gnu::cold]] inline void require_same_value(std::string_view what, const std::vector<std::string>& value) {
  std::size_t majority = 0;
  for (std::size_t rank = 0, lead = 0; rank < value.size(); ++rank) {  // Boyer and Moore's majority vote
    if (lead == 0) majority = rank;
    lead = value[rank] == value[majority] ? lead + 1 : lead - 1;
  }
  std::vector<int> differing;
  for (std::size_t rank = 0; rank < value.size(); ++rank)
    if (value[rank] != value[majority]) differing.push_back(static_cast<int>(rank));
  if (differing.empty()) return;
  throw error{errc::mismatch,
              text("ranks disagree on the ", what, "\n  ", rank_list(differing), ": ",
                   value[static_cast<std::size_t>(differing[0])], "\n  rank ", majority, ": ", value[majority],
                   "\nIt must be the same on every rank."),
              differing};
}

class peer_table {
 public:
  peer_table() = default;

  // `packed` holds every rank's `peer_info`. The job's name is derived from all of them, and so is every key.
  // `shared_key` is what all ranks know and nobody else does, if there is such a thing.
  [[gnu::cold]] peer_table(const std::vector<std::string>& packed, int rank, std::string shared_key,
                           const key_pair& own_keys = {})
      : peers_(packed.size()) {
    std::vector<reader> in(packed.begin(), packed.end());
    std::vector<std::string> value(packed.size());
    const auto require_same = [&](std::string_view what, auto value_of) {
      for (std::size_t i = 0; i < packed.size(); ++i) value[i] = value_of(i);
      require_same_value(what, value);
    };
    require_same("wire version", [&](std::size_t i) { return text(in[i].number()); });
    require_same("size of the job", [&](std::size_t i) { return text(in[i].number()); });
    for (std::size_t i = 0; i < packed.size(); ++i) {
      peers_[i] = peer_info::read(in[i]);
      if (std::cmp_not_equal(peers_[i].rank, i))
        blame(peers_[i].rank, errc::bootstrap, "place ", i, " in the job holds a process that calls itself rank ",
              peers_[i].rank);
    }
    require_same("transport", [&](std::size_t i) { return peers_[i].transport; });
    require_same("forced algorithms or tuning table", [&](std::size_t i) { return peers_[i].algorithms; });
    require_same("security", [&](std::size_t i) { return std::string{name_of(peers_[i].security)}; });

    self_ = {.rank = rank,
             .security = (*this)[rank].security,
             .shared_key = std::move(shared_key),
             .job_digest = sha256(pack_list(packed))};
    if ((*this)[rank].public_key.empty()) return;
    const auto public_keys = std::make_shared<std::vector<std::string>>(peers_.size());
    std::ranges::transform(peers_, public_keys->begin(), &peer_info::public_key);
    self_.pair_key = [public_keys, own_keys](int peer) {
      const std::string theirs = peer < std::ssize(*public_keys) ? (*public_keys)[static_cast<std::size_t>(peer)] : "";
      return theirs.empty() ? "" : own_keys.secret_with(theirs);
    };
  }

  // Not secret.
  [[nodiscard]] std::string job_name() const { return hmac("job", self_.job_digest).substr(0, 16); }

  [[nodiscard]] int rank() const { return self_.rank; }
  [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] const credentials& self() const { return self_; }
  [[nodiscard]] const peer_info& operator[](int rank) const { return peers_[static_cast<std::size_t>(rank)]; }

  // Whether the peer is in this rank's network namespace, on the same machine.
  [[nodiscard]] bool same_network(int peer) const {
    return (*this)[peer].contact.network == (*this)[rank()].contact.network;
  }

  // Whether some ranks seem to be threads of one process.
  [[nodiscard]] bool shares_process() const {
    std::vector<std::string> processes(peers_.size());
    std::ranges::transform(peers_, processes.begin(), [](const peer_info& c) { return pack(c.pid, c.host); });
    std::ranges::sort(processes);
    return std::ranges::adjacent_find(processes) != processes.end();
  }

  // All ranks must send heartbeats often enough for the rank with the shortest liveness timeout.
  [[nodiscard]] interval shortest_liveness() const {
    return std::ranges::min_element(peers_, {}, &peer_info::liveness)->liveness;
  }

  // The ranks whose affinity masks overlap that rank's, itself included. It compares kernels and not hosts, because
  // containers on one machine are different hosts but share its cores.
  [[nodiscard, gnu::cold]] core_contention contention_with(int rank) const {
    const peer_info& own = (*this)[rank];
    core_contention found;
    for (const peer_info& other : peers_)
      if (masks_overlap(own.affinity, other.affinity) && other.contact.kernel() == own.contact.kernel())
        found.add_rank(other.affinity);
    return found;
  }

  // On the most crowded machine, by the ranks' affinity masks.
  [[nodiscard, gnu::cold]] int most_ranks_per_core() const {
    std::unordered_map<std::string_view, core_contention> machines;
    for (const peer_info& each : peers_) machines[each.contact.kernel()].add_rank(each.affinity);
    int most = 1;
    for (const auto& [kernel, machine] : machines)
      if (machine.cores() != 0) most = std::max(most, machine.ranks() / machine.cores());
    return most;
  }

  [[nodiscard]] std::uint64_t lowest_descriptor_limit() const {
    return std::ranges::min_element(peers_, {}, &peer_info::descriptor_limit)->descriptor_limit;
  }

  // Such as "rank 3 (node2, pid 907)".
  [[nodiscard]] std::string name(int rank) const {
    return text("rank ", rank, " (", (*this)[rank].host, ", pid ", (*this)[rank].pid, ")");
  }

 private:
  std::vector<peer_info> peers_;
  credentials self_;
};

}  // namespace rondo::detail::wire
