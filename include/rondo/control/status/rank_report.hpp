// What one rank tells rondo-status about itself, and its encoding. Only the tool decodes it, and the ranks in between
// pass it on as bytes. Raise `status_file::version` with any change to the encoding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/duration.hpp>
#include <rondo/wire/codec.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

inline std::uint64_t pack_interval(interval length) {
  return static_cast<std::uint64_t>(std::clamp(length, interval{}, never).count());
}
inline interval read_interval(wire::reader& in) { return interval{in.number(never.count())}; }

// A set of ranks as runs with a constant stride. That takes a few bytes for the usual communicator, so the reports of
// n ranks do not hold n^2 numbers.
[[gnu::cold]] inline std::string pack_rank_set(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  std::string runs;
  std::size_t count = 0;
  for (std::size_t first = 0, end = 0; first < ranks.size(); first = end) {
    end = first + 1;
    const int stride = end < ranks.size() ? ranks[end] - ranks[first] : 1;
    while (end < ranks.size() && ranks[end] - ranks[end - 1] == stride) ++end;
    runs += wire::pack(ranks[first], stride, end - first);
    ++count;
  }
  return wire::pack(count) + runs;
}

// The result is sorted, and all its ranks are below `size`.
inline std::vector<int> read_rank_set(wire::reader& in, int size) {
  std::vector<int> ranks;
  for (std::size_t runs = in.count(); runs != 0; --runs) {
    int rank = in.index(size);
    const int stride = in.index(size + 1);
    for (int left = in.index(size + 1); left != 0; --left) {
      if (rank >= size || (!ranks.empty() && rank <= ranks.back())) wire::reader::malformed();
      ranks.push_back(rank);
      rank += stride;
    }
  }
  return ranks;
}

// One of the rank's communicators.
struct comm_report {
  std::uint64_t id = 0;
  int rank = 0;                          // in the communicator; all other ranks in a report are the job's
  std::string members{};                 // as `pack_rank_set` writes them
  std::uint64_t made = 0, finished = 0;  // the numbers of the last collective that has begun, and that has ended
  std::string call{};                    // describes collective `made`
  interval unchanged_for{};              // since a collective last began or ended
  interval inactive_for{};               // since one last did that, moved data or polled
  std::string message{};                 // describes the send or receive that the program is blocked in, if any
  int message_peer = -1;                 // it is also -1 for a receive from any rank
  interval message_for{};
  std::string failure{};  // empty unless the communicator has failed
  std::string setup{};    // "shrink", "grow" or "subgroup", if the program is inside that
  interval setup_for{};

  // A call that has thrown never counts as finished.
  [[nodiscard]] bool in_a_call() const { return made != finished && failure.empty() && setup.empty(); }
  [[nodiscard]] bool is_waiting() const { return in_a_call() || !message.empty() || !setup.empty(); }

  [[nodiscard]] std::string pack() const {
    return wire::pack(id, rank, members, made, finished, call, pack_interval(unchanged_for),
                      pack_interval(inactive_for), message, message_peer + 1, pack_interval(message_for), failure,
                      setup, pack_interval(setup_for));
  }

  static comm_report read(wire::reader& in, int size) {
    return {.id = in.number(),
            .rank = in.index(size),
            .members = in.bytes(),
            .made = in.number(),
            .finished = in.number(),
            .call = in.bytes(),
            .unchanged_for = read_interval(in),
            .inactive_for = read_interval(in),
            .message = in.bytes(),
            .message_peer = in.index(size + 1) - 1,
            .message_for = read_interval(in),
            .failure = in.bytes(),
            .setup = in.bytes(),
            .setup_for = read_interval(in)};
  }
};

// What the rank has sent to one peer over TCP in some period.
struct link_figures {
  int peer = 0;
  std::uint64_t bytes = 0;  // that the peer's kernel has acknowledged
  std::uint64_t segments = 0, retransmitted = 0;
  interval active{};      // the link was in use
  interval busy{};        // it had data to send or in flight, and the receiver had room
  interval backlogged{};  // much data was queued, and the receiver had room, so the network was the limit

  // These two are as they were at the end of the period.
  interval round_trip{};   // the least that the kernel remembers
  interval stalled_for{};  // data has been waiting, and none has moved

  void add(const link_figures& later) {
    peer = later.peer;
    bytes += later.bytes;
    segments += later.segments;
    retransmitted += later.retransmitted;
    active += later.active;
    busy += later.busy;
    backlogged += later.backlogged;
    round_trip = later.round_trip;
    stalled_for = later.stalled_for;
  }

  [[nodiscard]] std::string pack() const {
    return wire::pack(peer, bytes, segments, retransmitted, pack_interval(active), pack_interval(busy),
                      pack_interval(backlogged), pack_interval(round_trip), pack_interval(stalled_for));
  }

  static link_figures read(wire::reader& in, int size) {
    return {.peer = in.index(size),
            .bytes = in.number(),
            .segments = in.number(),
            .retransmitted = in.number(),
            .active = read_interval(in),
            .busy = read_interval(in),
            .backlogged = read_interval(in),
            .round_trip = read_interval(in),
            .stalled_for = read_interval(in)};
  }
};

// What the rank knows about a peer that may be unable to answer for itself.
struct absence {
  // In rising order of certainty. A dropped rank has been given up without proof of its death.
  enum class kind : std::uint8_t { silent, left, dropped, dead };

  int rank = 0;
  kind how = kind::silent;
  interval silent_for{};
  std::string cause{};

  [[nodiscard]] std::string pack() const { return wire::pack(rank, how, pack_interval(silent_for), cause); }

  static absence read(wire::reader& in, int size) {
    return {.rank = in.index(size), .how = in.choice(kind::dead), .silent_for = read_interval(in), .cause = in.bytes()};
  }
};

struct rank_report {
  // Over all the communicators that the rank has had in this job.
  std::uint64_t calls = 0, messages = 0, bytes = 0;
  interval waiting{};

  interval window{};          // the recent period by which ranks are compared; zero before the rank's first call
  interval recent_waiting{};  // in that period

  std::vector<comm_report> comms{};  // those in which it waits come first, and then the most recently used
  std::vector<link_figures> links{};
  std::vector<absence> absent{};

  [[nodiscard, gnu::cold]] std::string pack() const {
    std::string out = wire::pack(calls, messages, bytes, pack_interval(waiting), pack_interval(window),
                                 pack_interval(recent_waiting), comms.size(), links.size(), absent.size());
    for (const comm_report& each : comms) out += each.pack();
    for (const link_figures& each : links) out += each.pack();
    for (const absence& each : absent) out += each.pack();
    return out;
  }

  // `size` is the job's.
  static rank_report read(wire::reader& in, int size) {
    rank_report report{.calls = in.number(),
                       .messages = in.number(),
                       .bytes = in.number(),
                       .waiting = read_interval(in),
                       .window = read_interval(in),
                       .recent_waiting = read_interval(in),
                       .comms = std::vector<comm_report>(in.count()),
                       .links = std::vector<link_figures>(in.count()),
                       .absent = std::vector<absence>(in.count())};
    for (comm_report& each : report.comms) each = comm_report::read(in, size);
    for (link_figures& each : report.links) each = link_figures::read(in, size);
    for (absence& each : report.absent) each = absence::read(in, size);
    return report;
  }
};

}  // namespace rondo::detail
