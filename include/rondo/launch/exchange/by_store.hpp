// The start-up exchange through a key-value store that has only set and a non-blocking get. The store may still hold
// keys from an earlier attempt, and another job may be using it at the same time.
//
// A rank's entry is its wire version, its job identity (user, scheduler job and the like) and its peer info (addresses,
// settings, a fresh nonce and a public key). Nothing in it is secret. Rank 0 is the leader. These keys are common to
// all jobs:
//
//   rondo/card/R      the entry of the last process that came as rank R
//   rondo/refused/R   the digest of such an entry, and why the leader of another job rejects it
//   rondo/leaders     the job identities of the latest few leaders
//
// The other ranks follow the latest leader whose identity agrees with theirs. J, the digest of that identity, prefixes
// the job's own keys:
//
//   rondo/J/card/R    rank R's entry
//   rondo/J/table     all entries as the leader last read them, some of which may be stale
//   rondo/J/digest    that table's digest, which is short enough for all ranks to poll
//   rondo/J/missing   the ranks from which the leader has no entry
//   rondo/J/ack/R     the digest of a table in which rank R found its own current entry
//   rondo/J/go        the digest of the table that every rank has acknowledged
//
// A rank never acknowledges a table that has a stale entry for it, so the leader rereads that entry until it is
// current.
//
// A large job's table is not in the store. It goes down a relay tree from the leader, and its digest is the key to the
// relays and the proof that it is whole.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <rondo/api/entry_points.hpp>
#include <rondo/core/version.hpp>
#include <rondo/launch/exchange/table_relay.hpp>
#include <rondo/launch/scheduler_identity.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/security/hmac.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct by_store {
  int rank, size;
  store_setter set;
  store_getter get;

  exchange_result operator()(const settings& config, const std::string& peer_info) const;
};

// One rank's state during one join.
class store_rendezvous {
 public:
  store_rendezvous(const by_store& store, const settings& config, const std::string& peer_info)
      : store_{store},
        config_{config},
        wait_{config},
        identity_{identify_job(config, {.rank = store.rank, .size = store.size})},
        entry_{wire::pack(wire_version) + identity_.pack() + wire::pack(peer_info)} {}

  exchange_result join() {
    write(text("card/", store_.rank), entry_);
    const std::vector<std::string> entries = store_.rank == 0 ? run_leader() : run_follower();
    return {.peer_infos = unpack_peer_infos(entries), .servers = {relay_}};
  }

 private:
  static constexpr std::size_t max_leaders = 8;
  // A rank of another job is rejected only after this long, since its own leader may still appear.
  static constexpr interval rejection_delay = 1s;

  void write(const std::string& key, const std::string& value) const { store_.set("rondo/" + key, hex(value)); }
  [[nodiscard]] std::string read(const std::string& key) const {
    return from_hex(store_.get("rondo/" + key).value_or(""));
  }

  static std::string prefix_of(const std::string& leader) { return hex(wire::sha256(leader).substr(0, 8)) + "/"; }

  [[nodiscard]] std::vector<std::string> leaders() const {
    const std::string listed = read("leaders");
    return listed.empty() ? std::vector<std::string>{} : wire::reader{listed}.strings();
  }

  // The reason why the writer of `entry` cannot belong to this job, or nothing if it can.
  [[nodiscard]] std::optional<std::string> conflict_with(const std::string& entry) const {
    if (entry.empty()) return std::nullopt;
    wire::reader in{entry};
    if (const std::uint64_t their_version = in.number(); their_version != wire_version)
      return text("its wire version is ", their_version, ", not ", wire_version);
    return identity_.conflict_with(job_identity::read(in));
  }

  // Pauses between polls, warns of a long wait, and throws at the timeout. The messages name the ranks that have
  // written no entry or, if all have, `suspects`.
  [[gnu::cold]] void keep_waiting(const std::vector<int>& suspects) {
    const bool warn = wait_.time_to_warn();
    const bool expired = wait_.expired();
    if (warn || expired) {
      const std::string listed = prefix_.empty() ? "" : read(prefix_ + "missing");
      std::vector<int> missing = listed.empty() ? std::vector<int>{} : wire::reader{listed}.ranks();
      std::erase(missing, store_.rank);
      if (missing.empty()) missing = suspects;
      std::string rejection;
      if (const std::optional<std::string> conflict = conflict_with(read(text("card/", missing.front()))))
        rejection = rejection_message(missing.front(), *conflict);
      if (warn) wait_.warn(rank_list(missing), rejection);
      if (expired) throw missing_ranks_error(missing, wait_.waited(), rejection);
    }
    // All followers together ask the store at a rate that does not grow with the job.
    const interval until = wait_.waited() + (store_.rank != 0 && is_relayed() ? store_.size * 200us : 0us);
    do {
      wait_.pause();
    } while (wait_.waited() < until && !wait_.expired());
  }

  [[nodiscard]] bool is_relayed() const { return store_.size > relay_tree::largest_flat_job; }

  [[nodiscard]] wire::credentials relay_keys(const std::string& digest) const {
    return {.rank = store_.rank, .security = config_.security, .shared_key = digest + config_.secret};
  }

  static relay_address relay_of(const std::string& entry, const std::string& digest) {
    wire::reader in{entry};
    in.number();
    job_identity::read(in);
    return relay_address::of(in.bytes(), digest);
  }

  // The leader takes the place of a server, so rank r has position r - 1.
  void pass_on(const std::string& table, const std::string& digest) {
    if (!is_relayed() && store_.rank == 0) write(prefix_ + "table", table);
    if (!is_relayed() || (store_.rank * relay_tree::fan_out) + 1 >= store_.size) return;
    relay_ = std::make_shared<table_relay>(relay_of(entry_, digest), relay_keys(digest));
    relay_->publish(table);
  }

  // Returns an empty string if it is not to be had yet. The digest and the parent's entry may both be stale.
  [[gnu::cold]] std::string fetch_table(const std::string& digest) {
    if (!is_relayed()) return read(prefix_ + "table");
    const std::string parent = read(text(prefix_, "card/", (store_.rank - 1) / relay_tree::fan_out));
    if (digest.empty() || parent.empty() || conflict_with(parent)) return "";
    relay_client client{relay_of(parent, digest), relay_keys(digest), config_.liveness};
    for (const interval limit = wait_.waited() + 5s; !client.has_hung_up() && !wait_.expired(); client.pause(wait_)) {
      if (const std::optional<std::string> table = client.advance())
        return wire::sha256(*table) == digest ? *table : "";
      if (!client.is_connected() && (client.is_refused() || wait_.waited() > limit)) break;
    }
    return "";
  }

  // Adds this job to rondo/leaders. The update is not atomic, so of two leaders that do it at once one may be lost.
  // Each therefore calls this on every poll.
  void register_leader(bool move_to_end) const {
    const std::string self = identity_.pack();
    std::vector<std::string> listed = leaders();
    if (std::erase(listed, self) != 0 && !move_to_end) return;
    if (listed.size() >= max_leaders) listed.erase(listed.begin());
    listed.push_back(self);
    write("leaders", wire::pack_list(listed));
  }

  // Tells a process of another job that has come as `rank` why it is not admitted. `last_rejected` avoids writing the
  // same rejection again.
  void reject_if_foreign(int rank, std::string& last_rejected) const {
    const std::string entry = read(text("card/", rank));
    const std::optional<std::string> conflict = conflict_with(entry);
    if (!conflict || entry == last_rejected) return;
    last_rejected = entry;
    write(text("refused/", rank), wire::pack(wire::sha256(entry), *conflict));
  }

  // Publishes a new table whenever an entry changes, until all ranks have acknowledged the same one. Returns its
  // entries.
  [[gnu::cold]] std::vector<std::string> run_leader() {
    prefix_ = prefix_of(identity_.pack());
    write(prefix_ + "card/0", entry_);
    register_leader(true);
    std::vector<std::string> entries(static_cast<std::size_t>(store_.size));
    std::vector<std::string> last_rejected(entries.size());
    entries[0] = entry_;
    std::vector<int> unacknowledged;
    for (std::string digest, last_missing;; keep_waiting(unacknowledged)) {
      unacknowledged.clear();
      std::vector<int> missing;
      bool changed = false;
      for (int other = 1; other < store_.size; ++other) {
        const auto index = static_cast<std::size_t>(other);
        if (!digest.empty() && read(text(prefix_, "ack/", other)) == digest) continue;
        unacknowledged.push_back(other);
        const std::string latest = read(text(prefix_, "card/", other));
        changed |= entries[index] != latest;
        entries[index] = latest;
        if (latest.empty()) missing.push_back(other);
        if (wait_.waited() > rejection_delay) reject_if_foreign(other, last_rejected[index]);
      }
      if (const std::string listed = wire::pack_list(missing); std::exchange(last_missing, listed) != listed)
        write(prefix_ + "missing", listed);
      if (unacknowledged.empty()) {
        write(prefix_ + "go", digest);
        return entries;
      }
      if (changed && missing.empty()) {
        const std::string table = wire::pack_list(entries);
        digest = wire::sha256(table);
        pass_on(table, digest);
        write(prefix_ + "digest", digest);
      }
      register_leader(false);
    }
  }

  // Follows the latest leader of this job, and writes this rank's entry under its prefix. False while there is none.
  bool find_leader() {
    std::string latest = prefix_;
    for (const std::string& leader : leaders()) {
      wire::reader in{leader};
      if (!identity_.conflict_with(job_identity::read(in))) latest = prefix_of(leader);
    }
    if (latest != prefix_) {
      prefix_ = latest;
      write(text(prefix_, "card/", store_.rank), entry_);
    }
    return !prefix_.empty();
  }

  // A rejection holds the digest of the rejected entry, so one that is left from an earlier process is ignored.
  void throw_if_rejected() const {
    const std::string answer = read(text("refused/", store_.rank));
    if (answer.empty()) return;
    wire::reader in{answer};
    if (in.view() == wire::sha256(entry_))
      blame(store_.rank, errc::bootstrap, rejection_message(store_.rank, in.view()));
  }

  // Acknowledges each table that has this rank's entry, until the leader confirms one. Returns its entries.
  [[gnu::cold]] std::vector<std::string> run_follower() {
    const auto index = static_cast<std::size_t>(store_.rank);
    std::vector<std::string> entries;
    for (std::string digest, go_key, seen_digest;; keep_waiting({0})) {
      if (!digest.empty() && read(go_key) == digest) return entries;
      if (!find_leader()) {
        if (wait_.waited() > rejection_delay) throw_if_rejected();
        continue;
      }
      const std::string latest = read(prefix_ + "digest");
      const std::string table = latest != seen_digest ? fetch_table(latest) : "";
      if (table.empty()) continue;
      seen_digest = wire::sha256(table);
      pass_on(table, seen_digest);
      std::vector<std::string> listed = wire::reader{table}.strings();
      if (listed.size() <= index || listed[index] != entry_) continue;
      entries = std::move(listed);
      digest = seen_digest;
      go_key = prefix_ + "go";
      write(text(prefix_, "ack/", store_.rank), digest);
    }
  }

  // Also compares the ranks' identities with each other. If the leader sees no scheduler, ranks of two scheduler jobs
  // both agree with it.
  [[gnu::cold]] static std::vector<std::string> unpack_peer_infos(const std::vector<std::string>& entries) {
    job_identity merged;
    std::vector<std::string> peer_infos;
    for (const std::string& entry : entries) {
      wire::reader in{entry};
      in.number();
      const job_identity identity = job_identity::read(in);
      const auto rank = static_cast<int>(peer_infos.size());
      if (const std::optional<std::string> conflict = merged.conflict_with(identity))
        blame(rank, errc::bootstrap, rejection_message(rank, *conflict));
      merged.merge(identity);
      peer_infos.push_back(in.bytes());
    }
    return peer_infos;
  }

  const by_store& store_;
  const settings& config_;
  startup_wait wait_;
  job_identity identity_;
  std::string entry_;
  std::string prefix_;  // "J/", once this job's leader is known
  std::shared_ptr<table_relay> relay_;
};

inline exchange_result by_store::operator()(const settings& config, const std::string& peer_info) const {
  return store_rendezvous{*this, config, peer_info}.join();
}

}  // namespace rondo::detail
