// The two kernels that run collectives between the GPUs of one island, by writing into each other's memory. A buffer is
// cut into chunks, which are dealt to the channels in turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/fold_kernels.hpp>
#include <rondo/device/gpu/peer_channel.hpp>
#include <rondo/device/gpu/zero_copy.hpp>

namespace rondo::detail::gpu {

// Allreduce in one step: every rank sends everything to all, and folds it all.
//
//   LL word:  | 1 | 31 bits of the call's signature | 4 bytes of data |
//
// This is the low-latency (LL) protocol. A word is written atomically, so its flag shows that its data has arrived and
// belongs to this call, and nothing waits for a fence. The reader clears the word. The flags double the traffic: 2(n-1)
// times the buffer leave each rank.
template <class V, class Rule>
RONDO_KERNEL one_shot_kernel(RONDO_ARGUMENT one_shot_args args) {
  const device_comm& comm = args.comm;
  const unsigned packs = 1U << comm.chunk_bits;
  channel<V> ch{comm};

  const auto flag_of = [&](unsigned k) {
    return static_cast<std::uint32_t>(comm.signature >> (k % 2 * 31)) | 1U << 31;
  };
  const auto send = [&](unsigned peer, unsigned i, pack value) {
    const auto words = bit_cast<lanes_of<std::uint32_t>>(value);
    RONDO_UNROLLED
    for (unsigned k = 0; k < 4; ++k)
      V::store_relaxed(ch.ll_lines(peer, comm.rank) + (k * packs) + i, std::uint64_t{flag_of(k)} << 32 | words.at[k]);
  };
  const auto receive = [&](unsigned peer, unsigned i) {
    std::uint64_t* const lines = ch.ll_lines(comm.rank, peer) + i;
    lanes_of<std::uint32_t> words{};
    bool of_another_call = false;
    ch.await_ll_words(peer, [&] {
      bool whole = true;
      RONDO_UNROLLED
      for (unsigned k = 0; k < 4; ++k) {
        const std::uint64_t word = V::load_relaxed(lines + (std::size_t{k} * packs));
        words.at[k] = static_cast<std::uint32_t>(word);
        whole &= word != 0;
        of_another_call |= word != 0 && word >> 32 != flag_of(k);
      }
      return whole || of_another_call;
    });
    if (of_another_call) ch.give_up(kernel_error::mismatch | peer);
    RONDO_UNROLLED
    for (std::size_t k = 0; k < 4; ++k) V::store_relaxed(lines + (k * packs), 0);
    return bit_cast<pack>(words);
  };

  // Even an empty call sends one pack, for the sake of its signature.
  const auto round = [&](std::size_t first) {
    const auto each_pack = [&](auto action) {
      RONDO_ROLLED
      for (unsigned i = V::thread(); i < packs && (i == 0 || first + (i * sizeof(pack)) < comm.longest);
           i += V::threads())
        action(i, first + (i * sizeof(pack)), bytes_in_pack(first + (i * sizeof(pack)), comm.longest));
    };
    // A line must be clear before a peer writes it again. The end of a kernel sees to that, and within one a fence
    // must.
    if (!ch.is_first_chunk(first) && !ch.next_exchange()) return false;
    ch.begin_ll_step();
    each_pack([&](unsigned i, std::size_t at, unsigned bytes) {
      const pack mine = read_some<V>(args.in + at, bytes);
      RONDO_ROLLED
      for (unsigned turn = 0; turn < comm.size; ++turn) send(ch.peer_in_turn(turn), i, mine);
    });
    each_pack([&](unsigned i, std::size_t at, unsigned bytes) {
      typename Rule::lanes result =
          fold_packs<Rule, max_peers>(comm.size, [&](unsigned peer) { return receive(peer, i); });
      Rule::divide(result, comm.divisor);
      write_some<V>(args.out + at, bytes, Rule::close(result));
    });
    return ch.all_ok();
  };
  ch.close(ch.open() && ch.for_each_chunk(round));
}

// One pack for each thread of a block, to be moved between a user's buffer and a slot. All threads have the same tile,
// so its pointers stay in scalar registers, and looking them up waits for no store.
struct tile {
  std::byte* data;
  pack* slot;
  unsigned bytes;  // from here to the end of the chunk
};

// Iterates over the tiles of one chunk of every rank's range, rank by rank. Each block starts with a different rank, so
// that all links of a mesh are busy at once.
template <class V, class SlotOf>
class tile_iterator {
 public:
  RONDO_ON_GPU tile_iterator(const device_comm& comm, const array<byte_range, max_peers>& ranges, std::size_t first,
                             SlotOf slot_of)
      : comm_{comm}, ranges_{ranges}, first_{first}, slot_of_{slot_of}, peer_{(comm.rank + V::block()) % comm.size} {}

  // Skips the ranks that have nothing left in this chunk, and returns whether any rank remains.
  RONDO_ON_GPU bool has_more() {
    RONDO_ROLLED
    while (offset_ >= bytes_ && visited_ < comm_.size) {
      ++visited_;
      peer_ = peer_ + 1 == comm_.size ? 0 : peer_ + 1;
      const std::size_t length = ranges_.at[V::uniform(peer_)].bytes;
      const std::size_t chunk_bytes = sizeof(pack) << comm_.chunk_bits;
      bytes_ = static_cast<unsigned>(length <= first_                ? 0
                                     : length - first_ < chunk_bytes ? length - first_
                                                                     : chunk_bytes);
      offset_ = 0;
    }
    return offset_ < bytes_;
  }

  // Returns an empty tile after the last.
  RONDO_ON_GPU tile next() {
    if (!has_more()) return {};
    const unsigned peer = V::uniform(peer_);
    const tile current{ranges_.at[peer].data + first_ + offset_, slot_of_(peer) + (offset_ / sizeof(pack)),
                       bytes_ - offset_};
    offset_ += V::threads() * unsigned{sizeof(pack)};
    return current;
  }

 private:
  const device_comm& comm_;
  const array<byte_range, max_peers>& ranges_;
  std::size_t first_;
  SlotOf slot_of_;
  unsigned peer_, visited_ = 0, offset_ = 0, bytes_ = 0;
};

// Copies one chunk of every rank's range into that rank's slot, or out of it. To hide latency, a thread issues four
// loads before it uses the first.
template <class V, bool IntoSlots, class SlotOf>
RONDO_ON_GPU void move_chunk(const device_comm& comm, const array<byte_range, max_peers>& ranges, std::size_t first,
                             SlotOf slot_of) {
  constexpr unsigned in_flight = 4;
  const unsigned own_offset = V::thread() * unsigned{sizeof(pack)};
  tile_iterator<V, SlotOf> iterator{comm, ranges, first, slot_of};
  RONDO_ROLLED
  while (iterator.has_more()) {
    array<tile, in_flight> tiles{};
    RONDO_UNROLLED
    for (tile& t : tiles.at) t = iterator.next();
    array<pack, in_flight> loaded{};
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k) {
      const tile& t = tiles.at[k];
      if (own_offset >= t.bytes) continue;
      loaded.at[k] = IntoSlots ? read_some<V>(t.data + own_offset, bytes_in_pack(own_offset, t.bytes))
                               : V::template read<pack>(t.slot + V::thread());
    }
    V::await_loads();
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k) {
      const tile& t = tiles.at[k];
      if (own_offset >= t.bytes) continue;
      if constexpr (IntoSlots) {
        V::write(t.slot + V::thread(), loaded.at[k]);
      } else {
        write_some<V>(t.data + own_offset, bytes_in_pack(own_offset, t.bytes), loaded.at[k]);
      }
    }
  }
}

// Runs every other call, as some of these three phases. An allreduce has all three, and 2(n-1)/n times the buffer leave
// each rank.
//
//   scatter   rank 0: a0 a1 a2      fold   a0+b0+c0  .  .      gather   s0 s1 s2
//             rank 1: b0 b1 b2             .  a1+b1+c1  .               s0 s1 s2
//             rank 2: c0 c1 c2             .  .  a2+b2+c2               s0 s1 s2
//
// A chunk of every input is read before that of any output is written, so a call may run in place.
template <class V, class Rule>
RONDO_KERNEL two_shot_kernel(RONDO_ARGUMENT two_shot_args args) {
  const device_comm& comm = args.comm;
  const peer_pattern& pattern = args.pattern;
  const unsigned packs = 1U << comm.chunk_bits;
  channel<V> ch{comm};

  const auto through_slots = [&](std::size_t first) {
    const auto at = [&](unsigned i) { return first + (i * sizeof(pack)); };

    ch.begin_step();
    move_chunk<V, true>(comm, pattern.scatter, first, [&](unsigned peer) { return ch.slot(peer, comm.rank); });
    if (!ch.exchange()) return false;

    const pack* const sources = ch.slot(comm.rank, pattern.first_source);
    if (pattern.two_steps) ch.begin_step();
    RONDO_ROLLED
    for (unsigned i = V::thread(); i < packs && at(i) < pattern.result.bytes; i += V::threads()) {
      typename Rule::lanes result = fold_packs<Rule, max_peers>(pattern.sources, [&](unsigned source) {
        return V::template read<pack>(sources + (source * comm.layout.slot_bytes / sizeof(pack)) + i);
      });
      Rule::divide(result, comm.divisor);
      const pack value = Rule::close(result);
      if (pattern.result.data != nullptr)
        write_some<V>(pattern.result.data + at(i), bytes_in_pack(at(i), pattern.result.bytes), value);
      RONDO_ROLLED
      for (unsigned turn = 0; turn < comm.size; ++turn)
        if (const unsigned peer = ch.peer_in_turn(turn); (pattern.readers >> peer) % 2 != 0)
          V::write(ch.slot(peer, comm.rank) + i, value);
    }
    if (pattern.two_steps && !ch.exchange()) return false;

    move_chunk<V, false>(comm, pattern.gather, first, [&](unsigned peer) { return ch.slot(comm.rank, peer); });
    return true;
  };

  bool ok = ch.open();
  if (ok && args.zero_copy.enabled && agree_on_zero_copy<V>(args, ch, ok)) {
    ok = run_zero_copy<V, Rule>(args, ch);
  } else if (ok) {
    ok = ch.for_each_chunk(through_slots);
  }
  ch.close(ok);
}

}  // namespace rondo::detail::gpu
