// The peers that a rank exchanges letters with: their streams, giving up on one, and taking leave of all.
#pragma once

#include <memory>
#include <rondo/transport/fabric/packet_stream.hpp>
#include <rondo/transport/fabric/wireup.hpp>
#include <rondo/transport/stream/stream_set.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class correspondents {
 public:
  correspondents(const transport::context& job, meeting& met, freight* heavy)
      : mail{std::move(met.door), job.rank(), job.size(), met.limits.letter_bytes},
        streams{job.size(), heavy},
        job_{job},
        met_{met} {}

  stream& to(int peer) {
    stream* const known = streams.find(peer);
    return streams.activate(known != nullptr ? *known : meet(peer));
  }

  [[nodiscard]] letter_pipe& pipe_to(int peer) const { return static_cast<letter_pipe&>(*streams.find(peer)->line); }
  [[nodiscard]] bool gone(int peer) const { return context_access::control(job_).probe_departed(peer); }

  [[gnu::cold]] void flush_notes() {
    for (const int peer : peers_)
      if (letter_pipe& line = pipe_to(peer); line.flush() && line.parted) line.trouble = has_left;
  }

  // A library may try for ever to reach a peer that is dead, or that it has no route to.
  [[gnu::cold]] void review() {
    const instant now = clock::now();
    for (const int peer : peers_) {
      letter_pipe& line = pipe_to(peer);
      if (!line.blocked() || line.blocked_since == instant{}) line.blocked_since = now;
      const interval waited = now - line.blocked_since;
      if (waited > 200ms && (line.parted || gone(peer))) line.trouble = has_left;
      // Later than the verdict on a rank that is only frozen.
      if (waited - 2s > context_access::config(job_).liveness) line.trouble = "the library finds no way to it";
    }
  }

  // What the library has sent may be lost when it closes, so each peer is told farewell, and confirms that or leaves.
  [[gnu::cold]] void take_leave() {
    if (leaving_since_ == instant{}) leaving_since_ = clock::now();
    for (; farewells_ < peers_.size(); ++farewells_) pipe_to(peers_[farewells_]).note(letter::type::farewell);
    for (const int peer : peers_)
      if (letter_pipe& line = pipe_to(peer); !line.delivered() && clock::now() - leaving_since_ > 150ms && gone(peer))
        line.trouble = has_left;
  }

  [[gnu::cold]] void read_note(const letter& l) {
    if (l.kind > letter::type::confirmation) wire::reader::malformed();
    letter_pipe& line = pipe_to(l.from);
    line.confirmed = true;
    if (l.kind != letter::type::farewell) return;
    line.parted = true;
    if (leaving_since_ == instant{}) line.note(letter::type::confirmation);
    line.flush();
  }

  mailroom mail;
  stream_set streams;

 private:
  static constexpr const char* has_left = "it has left";

  [[gnu::cold]] stream& meet(int peer) {
    stream& s = streams.create(peer);
    s.line = std::make_unique<letter_pipe>(mail, std::move(met_.addresses[static_cast<std::size_t>(peer)]));
    peers_.push_back(peer);
    return s;
  }

  const transport::context& job_;
  meeting& met_;
  std::vector<int> peers_;  // that have a stream
  std::size_t farewells_ = 0;
  instant leaving_since_;
};

}  // namespace rondo::detail
