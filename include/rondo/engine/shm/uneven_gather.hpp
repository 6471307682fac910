// gatherv in shared memory. A sender knows only its own length, so the ranks cannot agree on a number of steps. The
// whole call is one step, in which a sender's slot is a ring buffer: the sender says how much it has written, and the
// root how much it has read of every sender. A share that fits the slot waits for nobody.
//
//   sender's slot:  | step, signature, filled, length, a tiny share | ... | the ring |
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/shm/workspace.hpp>

namespace rondo::detail {

class uneven_gather {
 public:
  uneven_gather(shm_workspace& shm, const coll_args& args) : shm_{shm}, args_{args}, step_{shm.begin()} {}

  void run() {
    if (shm_.rank() == args_.root) {
      receive();
    } else {
      send(args_.input(shm_.rank()));
    }
    shm_.finish(step_);
  }

 private:
  static constexpr std::size_t length_offset = sizeof(std::uint64_t), tiny_offset = 2 * length_offset;

  // The payload of a share's post. A tiny share lies beside its length.
  [[nodiscard]] std::size_t posted_bytes(std::size_t length) const {
    return std::min(tiny_offset + length, shm_.capacity());
  }

  [[nodiscard]] std::byte* ring_of(int rank, std::size_t length) const {
    const std::size_t bytes = posted_bytes(length);
    return shm_.payload(rank, step_, bytes) + (bytes <= shm_layout::inline_bytes ? tiny_offset : 0);
  }

  void send(chunk mine) {
    const std::uint64_t length = mine.count;
    const std::size_t chunk_bytes = std::clamp<std::size_t>(std::bit_ceil(length / 4), 8 << 10, round_bytes_);
    shm_.reserve(step_, posted_bytes(length));
    std::memcpy(shm_.payload(shm_.rank(), step_, 0) + length_offset, &length, sizeof length);
    std::byte* const ring = ring_of(shm_.rank(), length);
    std::size_t done = 0;
    do {
      const chunk next = mine.part(done, chunk_bytes, 1);
      if (done >= shm_.capacity()) {
        shm_.collect(args_.root, step_, 0);
        shm_.await_filled(args_.root, step_, done + next.count - shm_.capacity());
      }
      shm_.writer.copy(ring + (done % shm_.capacity()), next.data, next.count);
      shm_.post_filled(step_, done + next.count);
      if (done == 0) shm_.post(step_);
      done += next.count;
    } while (done < length);
  }

  void receive() {
    const bool some_wrap = args_.count > shm_.capacity();
    if (some_wrap) {
      shm_.reserve(step_, 0);
      shm_.post_filled(step_, 0);
      shm_.post(step_);
    }
    std::size_t first = 0;
    do {
      const chunk own = args_.input(args_.root).part(first, round_bytes_, 1);
      if (std::byte* const to = args_.output(args_.root).part(first, round_bytes_, 1).data; to != own.data)
        cpu::copy(to, own.data, own.count);
      for (int peer = 0; peer < shm_.size(); ++peer)
        if (peer != args_.root) receive_round(peer, first);
      first += round_bytes_;
      if (some_wrap) shm_.post_filled(step_, first);
    } while (first < args_.count);
  }

  void receive_round(int peer, std::size_t first) {
    const chunk share = args_.output(peer);
    if (first == 0) {
      std::uint64_t sent = 0;
      std::memcpy(&sent, shm_.collect(peer, step_, 0) + length_offset, sizeof sent);
      if (sent != share.count) shm_.waiter().throw_count_mismatch(peer, sent, share.count);
      shm_.infer_done(peer, step_ - 1);
    }
    const std::byte* const ring = ring_of(peer, share.count);
    const std::size_t end = std::min(share.count, first + round_bytes_);
    for (std::size_t done = first; done < end;) {
      const std::size_t filled = std::min(end, shm_.await_filled(peer, step_, done + 1));
      cpu::copy(share.data + done, ring + (done % shm_.capacity()), filled - done);
      done = filled;
    }
  }

  shm_workspace& shm_;
  const coll_args& args_;
  std::uint64_t step_;
  std::size_t round_bytes_ = std::min<std::size_t>(64 << 10, shm_.capacity() / 2);
};

}  // namespace rondo::detail
