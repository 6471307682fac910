// A transport over a library of tagged messages. It speaks the streams' protocol in letters, and ships what is long.
//
//   short    eager, with its payload ------------------------------->         letters
//   long     offer ----> <---- grant: which dock and tag                      letters
//            the user's bytes -------------------------------------->         dock to dock
//                                                       <---- receipt         a letter
#pragma once

#include <optional>
#include <rondo/transport/fabric/bulk_pool.hpp>
#include <string_view>

namespace rondo::detail {

class fabric_transport {
 public:
  // Collective. If it throws for want of the library or of a way through it, it does so on every rank.
  [[gnu::cold]] fabric_transport(transport::context& job, std::string_view name, fabric_opener opener)
      : met_{job, name, opener}, docks_{met_, lines_}, lines_{job, met_, &docks_} {
    if (context_access::requires_hardware(job)) try_out(job, name, *this);
    job.remark(text(name, ": ", met_.library->description));
  }

  [[nodiscard]] transport::link_costs costs() const { return met_.limits.costs; }
  void send(transport::transfer& item) { lines_.to(item.peer).out.send(item); }
  void receive(transport::transfer& item) { lines_.to(item.peer).in.receive(item); }

  // A look at the library costs much less than the caller's loop, so there are several.
  bool progress() {
    const bool shipping = docks_.busy();
    if (lines_.streams.advance()) return poll(false), true;
    for (int look = 0; look < 4 && (shipping || !lines_.streams.idle()); ++look, os::cpu_relax())
      if (poll(false)) return true;
    return false;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    lines_.streams.cancel(communicator);
    docks_.cancel(communicator, [this] { return poll(true); });
  }

  [[nodiscard, gnu::cold]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    if (!lines_.mail.door().takes({0, sample.data, sample.label.bytes, sample.where})) return std::nullopt;
    return met_.limits.eager_bytes + 1;
  }

  // Many libraries connect, and move anything at all, only while they are polled.
  [[gnu::cold]] void drain() {
    for (int quiet = 0, turns = 0; quiet < 4 && turns < 1024; ++turns) quiet = poll(true) ? 0 : quiet + 1;
    docks_.review();
    lines_.review();
    lines_.streams.discard_leftovers();
  }

  friend void collect_unreceived(fabric_transport& self, std::vector<unreceived_message>& all) {
    self.lines_.streams.take_unreceived(all);
  }

  [[gnu::cold]] bool delivered() {
    do lines_.take_leave();
    while (poll(true));
    return lines_.streams.delivered([](int /*peer*/) { return false; });  // `take_leave` gives up on the lost
  }

 private:
  bool poll(bool everything) {
    bool moved = lines_.mail.collect([this](const letter& l) { open(l); });
    moved |= docks_.advance(everything);
    if (everything) lines_.flush_notes();
    return (moved || everything) && (lines_.streams.advance() || moved);
  }

  void open(const letter& l) {
    stream& s = lines_.to(l.from);
    if (l.kind == letter::type::stream) return s.in.feed(l.body);
    if (l.kind != letter::type::dock) return lines_.read_note(l);
    docks_.read_note(l.from, wire::reader{{reinterpret_cast<const char*>(l.body.data()), l.body.size()}});
  }

  meeting met_;
  harbour docks_;
  correspondents lines_;
};

}  // namespace rondo::detail
