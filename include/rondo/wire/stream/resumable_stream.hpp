// A two-way stream of bytes that outlives its connections. Control links and TCP data both use it.
//
// Each side keeps what it has sent until the other has acknowledged it, which every segment does in passing. When a
// connection fails, the owner dials a new one, with a higher generation. Both sides then drop all older subflows and
// send again from the last acknowledged byte, and the receiver skips what it already has:
//
//   generation 3   | 0..100 | 100..250 | 250..3 x          the receiver has read 280 bytes, and acknowledged 100
//   generation 5            | 100..400 | 400..500 | ...    it skips 180
//
// So resuming takes no round trip of its own. A generation may get further subflows, over which long writes are
// striped.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <rondo/wire/connect/handshake.hpp>
#include <rondo/wire/stream/send_buffer.hpp>
#include <rondo/wire/stream/stripe_scheduler.hpp>
#include <span>
#include <string_view>
#include <utility>

namespace rondo::detail::wire {

class resumable_stream {
 public:
  // `wins_ties` is true at exactly one of the two ends.
  resumable_stream(page_pool& pool, bool wins_ties) : pool_{pool}, buffer_{pool}, wins_ties_{wins_ties} {}

  // The generation for a new primary connection. If both ends dial at once, both keep the same one.
  [[nodiscard]] std::uint64_t next_generation() const { return (((generation_ / 2) + 1) * 2) + (wins_ties_ ? 1 : 0); }
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  // Takes an authenticated connection as subflow `number`, and returns true, unless it is out of date.
  [[gnu::cold]] bool attach(connection fresh, std::uint64_t number = 0) {
    const bool fits = number == 0 ? fresh.key.generation >= generation_
                                  : fresh.key.generation == generation_ && number < max_subflows && subflows_[0] &&
                                        !subflows_[number];
    if (!fits) {
      fresh.socket.abandon();
      return false;
    }
    if (number == 0) start_generation(fresh.key.generation);
    if (number != 0) scheduler_ = std::make_unique<stripe_scheduler>();
    subflows_[number] = std::make_unique<subflow>(std::move(fresh.socket));
    if (number == 0) round_trip_ = os::tcp_status::of(subflows_[0]->socket.descriptor()).least_round_trip;
    used_ = std::max<std::size_t>(used_, number + 1);
    return true;
  }

  // Takes any amount, and copies it.
  void write_copy(std::string_view bytes) {
    buffer_.append_copy(std::as_bytes(std::span{bytes}));
    flush();
  }

  // Takes whole buffers, or nothing while earlier bytes are waiting to be sent. It borrows the long ones, which must
  // stay as they are until `release` or `copy_borrowed`.
  std::size_t write(std::span<const iovec> buffers) {
    constexpr std::size_t max_copied_at_once = 4096;
    if (acknowledgement_is_overdue()) read_acknowledgements();
    if (!healthy() || out_.position < buffer_.end() || is_full()) return 0;
    const std::uint64_t before = buffer_.end();
    for (const iovec& each : buffers) {
      const std::span bytes{static_cast<const std::byte*>(each.iov_base), each.iov_len};
      if (buffer_.end() - before > segment_header::max_bytes / 2) break;
      if (bytes.size() <= max_copied_at_once) {
        buffer_.append_copy(bytes);
      } else {
        buffer_.append_borrowed(bytes);
      }
    }
    flush();
    return buffer_.end() - before;
  }

  // Sends what the sockets take. Returns whether they took anything.
  bool flush() {
    bool moved = false;
    for (const std::unique_ptr<subflow>& each : in_use()) moved |= each && each->socket.flush();
    while (has_unsent_segments() && healthy() && send_segment()) moved = true;
    return moved;
  }

  // Works towards giving back the buffers that were written before `position`, and returns true once the kernel has
  // their bytes and they are not needed any more. `moved` is set if it has copied some.
  //
  // A short buffer is copied. For a long one the acknowledgement is cheaper if it comes soon, as it does on a fast
  // network. So that is given about three times as long as the copy would take, and then the copying starts.
  bool release(std::uint64_t position, bool& moved) {
    if (out_.position < position || has_unsent_records()) return false;
    if (buffer_.borrowed_before(position) > copy_step || is_full()) read_acknowledgements();
    const std::size_t borrowed = buffer_.borrowed_before(position);
    if (borrowed == 0) return true;
    if (is_full()) return false;
    if (borrowed > copy_step) {
      const instant now = clock::now();
      const interval patience = 1ns * (borrowed / 3);
      if (std::exchange(releasing_, position) != position) copy_from_ = round_trip_ < patience ? now + patience : now;
      if (now < copy_from_) return false;
    }
    buffer_.copy_borrowed(position, copy_step);
    moved = true;
    return borrowed <= copy_step;
  }

  [[gnu::cold]] void copy_borrowed() { buffer_.copy_borrowed(buffer_.end(), ~std::size_t{0}); }

  // Reads into one or two buffers. Returns zero if nothing has arrived.
  std::size_t read(std::span<const iovec> buffers) {
    read_acknowledgements();
    if (in_.left == 0 || in_.to_skip != 0) return 0;
    const std::size_t got = subflows_[in_.subflow]->read(buffers, in_.left);
    received_ += got;
    consume(got);
    return got;
  }

  // Reads up to the next byte of the stream, and so all the headers before it.
  void read_acknowledgements() {
    while (subflow* const source = subflows_[in_.subflow].get()) {
      if (in_.to_skip != 0) {
        if (!skip_repeated(*source)) return;
        continue;
      }
      segment_header header;
      if (in_.left != 0 || !source->read_header(header)) return;
      on_header(header);
    }
  }

  // Acknowledges all that has been read, though the peer has not asked for that. It waits for the end of a segment: the
  // peer may have exited, and its kernel goes on sending only while no input reaches its socket.
  void acknowledge() {
    must_acknowledge_ |= received_ != out_.acknowledged && in_.left == 0;
    flush();
  }

  void ask_for_subflows() { must_acknowledge_ |= !std::exchange(wants_subflows_, true); }
  [[nodiscard]] bool peer_wants_subflows() const { return peer_wants_subflows_; }

  // Finds failures of the connections that are not being read or written.
  void check_connections() {
    for (const std::unique_ptr<subflow>& each : in_use())
      if (each) each->socket.check();
  }

  void watch(os::poll_set& set, bool to_read) const {
    const bool to_write = healthy() && has_unsent_segments();
    for (std::size_t i = 0; i < used_; ++i)
      if (subflows_[i]) subflows_[i]->socket.watch(set, to_read && i == in_.subflow, to_write && i == out_.subflow);
  }

  // Resets all connections.
  void abandon() {
    for (std::unique_ptr<subflow>& each : subflows_) {
      if (each) each->socket.abandon();
      each.reset();
    }
    used_ = 0;
    in_ = {};
  }

  // Whether it has connections, and none of them has failed. After a failure it only reads.
  [[nodiscard]] bool healthy() const {
    const auto has_failed = [](const std::unique_ptr<subflow>& each) { return each && each->socket.problem() != 0; };
    return used_ != 0 && std::ranges::none_of(in_use(), has_failed);
  }

  // Whether nothing more can be read without a new connection.
  [[nodiscard]] bool input_ended() const {
    return subflows_[in_.subflow] ? subflows_[in_.subflow]->socket.input_ended() : !healthy();
  }

  [[nodiscard]] bool has_output() const { return has_unsent_records() || (has_unsent_segments() && healthy()); }

  // Whether it holds as much as it may, so that only an acknowledgement lets a writer go on.
  [[nodiscard]] bool is_full() const {
    constexpr std::uint64_t max_unacknowledged = 64 << 20;
    return unacknowledged() > max_unacknowledged ||
           (pool_.over_budget() && buffer_.bytes_in_pages() >= bytes_between_acknowledgements &&
            out_.asked_at > acknowledged_);
  }

  // About how much of the stream the peer's kernel has, which may be more than the peer has acknowledged.
  [[nodiscard]] std::uint64_t arrived() const {
    if (unacknowledged() == 0 || !healthy()) return acknowledged_;
    std::uint64_t position = out_.position;
    for (const std::unique_ptr<subflow>& each : in_use())
      if (each) position -= std::min<std::uint64_t>(position, each->socket.undelivered());
    return std::max(position, acknowledged_);
  }

  [[nodiscard]] const subflow_set& subflows() const { return subflows_; }
  [[nodiscard]] const subflow* primary() const { return subflows_[0].get(); }
  [[nodiscard]] std::uint64_t acknowledged() const { return acknowledged_; }
  [[nodiscard]] std::uint64_t unacknowledged() const { return buffer_.end() - acknowledged_; }
  [[nodiscard]] interval round_trip() const { return round_trip_; }
  [[nodiscard]] std::uint64_t received() const { return received_; }

 private:
  static constexpr std::size_t copy_step = 96 << 10;
  static constexpr std::uint64_t bytes_between_acknowledgements = 512 << 10;

  // These two start afresh with each generation.
  struct sending {
    std::uint64_t position = 0;  // of the next byte to send
    segment_header header{};
    std::size_t header_left = 0, left = 0;  // of the present segment
    std::uint16_t subflow = 0;
    std::uint64_t acknowledged = 0;  // what the peer has been told
    std::uint64_t asked_at = 0;      // the end of the last segment that wanted an acknowledgement
  };

  struct receiving {
    std::size_t left = 0, to_skip = 0;  // of the present segment
    std::uint16_t subflow = 0, next_subflow = 0;
    bool wants_acknowledgement = false;
  };

  [[nodiscard]] std::span<const std::unique_ptr<subflow>> in_use() const { return {subflows_.data(), used_}; }
  [[nodiscard]] bool in_mid_segment() const { return out_.header_left + out_.left != 0; }

  [[nodiscard]] bool has_unsent_segments() const {
    return in_mid_segment() || out_.position < buffer_.end() || must_acknowledge_;
  }

  [[nodiscard]] bool has_unsent_records() const {
    return std::ranges::any_of(in_use(), [](const auto& each) { return each && each->socket.has_output(); });
  }

  [[nodiscard]] bool acknowledgement_is_overdue() const {
    return unacknowledged() > bytes_between_acknowledgements + (bytes_between_acknowledgements / 4) || is_full();
  }

  void start_generation(std::uint64_t generation) {
    abandon();
    generation_ = generation;
    scheduler_.reset();
    out_ = {.position = acknowledged_, .asked_at = acknowledged_};
    must_acknowledge_ = received_ != 0 || wants_subflows_;
    buffer_.discard_before(acknowledged_);
  }

  void begin_segment() {
    const std::uint64_t waiting = buffer_.end() - out_.position;
    segment_header next{
        .offset = out_.position,
        .acknowledged = received_,
        .bytes = static_cast<std::uint32_t>(std::min<std::uint64_t>(waiting, segment_header::max_bytes))};
    if (scheduler_) stripe(next);
    if (wants_subflows_) next.flags |= segment_header::wants_subflows;
    const std::uint64_t end = next.offset + next.bytes;
    const std::uint64_t unasked = end - std::max(out_.asked_at, acknowledged_);
    const bool ends_long_write =
        end == buffer_.end() && unasked > copy_step && buffer_.borrowed_before(end) > copy_step;
    if (next.bytes != 0 && (ends_long_write || unasked >= bytes_between_acknowledgements)) {
      next.flags |= segment_header::wants_acknowledgement;
      out_.asked_at = end;
    }
    out_.header = next;
    out_.header_left = sizeof next;
    out_.left = next.bytes;
    out_.acknowledged = received_;
    must_acknowledge_ = false;
  }

  // Cuts a long segment down to one stripe, and says where the stream goes on. The first stripe of a write has not been
  // given a subflow yet, so an empty segment may have to lead the receiver there.
  void stripe(segment_header& next) {
    constexpr std::size_t stripe_bytes = stripe_scheduler::stripe_bytes;
    const bool is_long = next.bytes > stripe_bytes + (stripe_bytes / 4) && scheduler_->has_choice(subflows_);
    if (is_long && !subflow_is_chosen_) next.next_subflow = scheduler_->choose();
    if (is_long && !subflow_is_chosen_ && next.next_subflow != out_.subflow) {
      next.bytes = 0;
    } else if (is_long) {
      next.bytes = stripe_bytes;
      next.next_subflow = scheduler_->choose();
    } else {
      next.next_subflow = scheduler_->home();
    }
    subflow_is_chosen_ = is_long;
  }

  // Returns whether the socket took anything.
  bool send_segment() {
    if (!in_mid_segment()) begin_segment();
    std::array<iovec, 40> pieces;
    pieces[0] = {reinterpret_cast<std::byte*>(&out_.header) + (sizeof out_.header - out_.header_left),
                 out_.header_left};
    const std::size_t used = 1 + buffer_.gather(out_.position, out_.position + out_.left, std::span{pieces}.subspan(1));
    const std::size_t sent = subflows_[out_.subflow]->socket.write(std::span{pieces}.first(used));
    const std::size_t of_header = std::min(sent, out_.header_left);
    out_.header_left -= of_header;
    out_.left -= sent - of_header;
    out_.position += sent - of_header;
    if (!in_mid_segment()) out_.subflow = out_.header.next_subflow;
    if (!in_mid_segment() && acknowledged_ > out_.header.offset) discard_acknowledged();
    return sent != 0;
  }

  // After a new start the peer may turn out to have more than has been sent again. A segment that has begun is finished
  // all the same.
  void discard_acknowledged() {
    if (!in_mid_segment()) out_.position = std::max(out_.position, acknowledged_);
    buffer_.discard_before(std::min(acknowledged_, out_.position));
  }

  void on_header(const segment_header& header) {
    if (header.acknowledged > buffer_.end() || header.offset > received_ || header.bytes > segment_header::max_bytes ||
        header.next_subflow >= max_subflows)
      reader::malformed();
    if (header.acknowledged > acknowledged_) {
      acknowledged_ = header.acknowledged;
      discard_acknowledged();
    }
    peer_wants_subflows_ = (header.flags & segment_header::wants_subflows) != 0;
    in_.left = header.bytes;
    in_.to_skip = std::min<std::uint64_t>(received_ - header.offset, header.bytes);
    in_.next_subflow = header.next_subflow;
    in_.wants_acknowledgement = (header.flags & segment_header::wants_acknowledgement) != 0;
    consume(0);
  }

  [[gnu::cold]] bool skip_repeated(subflow& source) {
    std::array<std::byte, 16 << 10> ignored;
    const iovec space{ignored.data(), std::min(ignored.size(), in_.to_skip)};
    const std::size_t got = source.read({&space, 1}, in_.left);
    in_.to_skip -= got;
    consume(got);
    return got != 0;
  }

  void consume(std::size_t bytes) {
    in_.left -= bytes;
    if (in_.left != 0) return;
    in_.subflow = in_.next_subflow;
    if (!in_.wants_acknowledgement) return;
    must_acknowledge_ = true;
    flush();
  }

  page_pool& pool_;
  send_buffer buffer_;
  std::uint64_t acknowledged_ = 0;  // by the peer
  std::uint64_t received_ = 0;
  sending out_;
  receiving in_;
  bool must_acknowledge_ = false;
  std::uint64_t releasing_ = 0;  // the position that `release` was last asked for
  instant copy_from_;            // when it stops waiting for that acknowledgement
  interval round_trip_{};

  subflow_set subflows_;
  std::size_t used_ = 0;  // one more than the highest subflow's number
  std::uint64_t generation_ = 0;
  bool wins_ties_;

  std::unique_ptr<stripe_scheduler> scheduler_;  // null with one subflow; it starts afresh with each new one
  bool subflow_is_chosen_ = false;               // by the scheduler, for the next segment
  bool wants_subflows_ = false, peer_wants_subflows_ = false;
};

}  // namespace rondo::detail::wire
