// Joining through a key-value store, which may still hold what an earlier attempt left.
//
//   rondo/card/R   rank R's card, which has a fresh nonce in it
//   rondo/table    all cards as rank 0 last saw them, stale ones perhaps
//   rondo/digest   that table's digest, which is short enough for everyone to poll
//   rondo/ack/R    the digest of a table in which rank R found its own fresh card
//   rondo/go       the digest of the table that every rank has acknowledged
//
// A table with a stale card is never acknowledged by that card's rank, so rank 0 keeps reading that card.
#pragma once

#include <functional>
#include <optional>
#include <rondo/launch/vigil.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/mac.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

using store_setter = std::function<void(const std::string& key, const std::string& value)>;
using store_getter = std::function<std::optional<std::string>(const std::string& key)>;

struct by_store {
  int rank, size;
  store_setter set;
  store_getter get;

  [[gnu::cold]] std::vector<std::string> operator()(const settings& chosen, const std::string& card) const {
    write(text("card/", rank), card);
    return rank == 0 ? lead(vigil{chosen}, card) : follow(vigil{chosen}, card);
  }

 private:
  void write(const std::string& key, const std::string& value) const { set("rondo/" + key, hex(value)); }
  [[nodiscard]] std::string read(const std::string& key) const { return from_hex(get("rondo/" + key).value_or("")); }

  [[gnu::cold]] static void keep_waiting(vigil& wait, const std::function<std::vector<int>()>& missing) {
    if (wait.time_to_warn()) wait.warn(rank_list(missing()));
    if (wait.expired()) throw never_came(missing(), wait.waited());
    wait.pause();
  }

  // Those with no card; or, if all have one, `suspects`.
  [[nodiscard, gnu::cold]] std::vector<int> absent_or(const std::vector<int>& suspects) const {
    std::vector<int> absent;
    for (int other = 0; other < size; ++other)
      if (read(text("card/", other)).empty()) absent.push_back(other);
    return absent.empty() ? suspects : absent;
  }

  [[nodiscard, gnu::cold]] std::vector<std::string> lead(vigil wait, const std::string& card) const {
    std::vector<std::string> cards(static_cast<std::size_t>(size));
    cards[0] = card;
    std::vector<int> unsure;
    for (std::string digest;; keep_waiting(wait, [&] { return absent_or(unsure); })) {
      unsure.clear();
      bool changed = false;
      for (int other = 1; other < size; ++other) {
        if (!digest.empty() && read(text("ack/", other)) == digest) continue;
        unsure.push_back(other);
        const std::string latest = read(text("card/", other));
        changed |= std::exchange(cards[static_cast<std::size_t>(other)], latest) != latest;
      }
      if (unsure.empty()) {
        write("go", digest);
        return cards;
      }
      if (changed && std::ranges::find(cards, "") == cards.end()) {
        const std::string table = wire::pack_list(cards);
        digest = wire::sha256(table);
        write("table", table);
        write("digest", digest);
      }
    }
  }

  [[nodiscard, gnu::cold]] std::vector<std::string> follow(vigil wait, const std::string& card) const {
    std::vector<std::string> cards;
    for (std::string digest, seen;; keep_waiting(wait, [&] { return absent_or({0}); })) {
      if (!digest.empty() && read("go") == digest) return cards;
      if (read("digest") == seen) continue;
      const std::string table = read("table");
      if (table.empty()) continue;
      seen = wire::sha256(table);
      std::vector<std::string> listed = wire::reader{table}.strings();
      if (std::ssize(listed) <= rank || listed[static_cast<std::size_t>(rank)] != card) continue;
      cards = std::move(listed);
      digest = seen;
      write(text("ack/", rank), digest);
    }
  }
};

}  // namespace rondo::detail
