// The two kernels that run collectives over peer memory. The channels take turns at the chunks of a buffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/fold_kernels.hpp>
#include <rondo/device/gpu/peer_channel.hpp>

namespace rondo::detail::gpu {

// Calls `round` with the offset of each of this channel's chunks, and at least once, so that signatures are compared.
template <class V, class Round>
RONDO_ON_GPU void for_each_chunk(const device_comm& c, channel<V>& ch, Round round) {
  const std::size_t chunk = sizeof(pack) << c.chunk_bits;
  std::size_t first = V::block() * chunk;
  bool well = ch.open();
  RONDO_ROLLED
  while (well) {
    well = round(first);
    first += V::blocks() * chunk;
    if (first >= c.longest) break;
  }
  if (well) {
    ch.close();
  } else if (c.call.on_users_stream) {
    hold_stream<V>(c.call.host);
  }
}

struct one_shot_args {
  device_comm all;
  const std::byte* in;
  std::byte* out;
};

// Allreduce in one step: every rank sends everything to all, and folds it all.
//
//   word:  | 1 | 4 bytes of data |
//
// A word is written at once, so its flag shows that its data is there, and the data need not land before a fence. The
// reader clears it. That doubles the bytes: 2(n-1) times the buffer leave each rank.
template <class V, class Rule>
RONDO_KERNEL one_shot_kernel(RONDO_ARGUMENT one_shot_args o) {
  const device_comm& c = o.all;
  const unsigned packs = 1U << c.chunk_bits;
  constexpr std::uint64_t present = std::uint64_t{1} << 32;
  channel<V> ch{c};

  const auto send = [&](unsigned peer, unsigned i, pack value) {
    const auto words = recast<lanes_of<std::uint32_t>>(value);
    RONDO_UNROLLED
    for (unsigned k = 0; k < 4; ++k) V::store_relaxed(ch.wire(peer, c.rank) + (k * packs) + i, present | words.at[k]);
  };
  const auto receive = [&](unsigned peer, unsigned i) {
    std::uint64_t* const wire = ch.wire(c.rank, peer) + i;
    lanes_of<std::uint32_t> words{};
    const auto arrived = [&] {
      std::uint64_t all = present;
      RONDO_UNROLLED
      for (std::size_t k = 0; k < 4; ++k) {
        const std::uint64_t word = V::load_relaxed(wire + (k * packs));
        words.at[k] = static_cast<std::uint32_t>(word);
        all &= word;
      }
      return all != 0;
    };
    ch.wait(arrived, [] {});
    RONDO_UNROLLED
    for (std::size_t k = 0; k < 4; ++k) V::store_relaxed(wire + (k * packs), 0);
    return recast<pack>(words);
  };

  for_each_chunk(c, ch, [&](std::size_t first) {
    const auto each_pack = [&](auto action) {
      RONDO_ROLLED
      for (unsigned i = V::thread(); i < packs && first + (i * sizeof(pack)) < c.longest; i += V::threads())
        action(i, first + (i * sizeof(pack)), fill_of(first + (i * sizeof(pack)), c.longest));
    };
    ch.begin_step();
    ch.post_flags();
    each_pack([&](unsigned i, std::size_t at, unsigned bytes) {
      const pack mine = read_some<V>(o.in + at, bytes);
      RONDO_ROLLED
      for (unsigned peer = 0; peer < c.size; ++peer) send(peer, i, mine);
    });
    ch.await_flags();
    each_pack([&](unsigned i, std::size_t at, unsigned bytes) {
      typename Rule::lanes all = fold_packs<Rule, max_peers>(c.size, [&](unsigned peer) { return receive(peer, i); });
      Rule::divide(all, c.divisor);
      write_some<V>(o.out + at, bytes, Rule::close(all));
    });
    return ch.agree();
  });
}

struct byte_range {
  std::byte* data;
  std::size_t bytes;
};

// One rank's part in a call of one or two steps. Stretches may be empty.
struct peer_pattern {
  array<byte_range, max_peers> scatter;  // goes to each rank in the first step
  unsigned first_source, sources;        // the ranks whose stretches this one folds
  byte_range result;                     // with no data if this rank only passes it on
  bool two_steps;                        // the same on all ranks
  std::uint32_t readers;                 // a bit for each rank that gets the result in the second step
  array<byte_range, max_peers> gather;   // comes from each rank in the last step
};

// Where a block's threads each move one pack, between a rank's stretch and its cell. All threads have the same tile, so
// its pointers stay in scalar registers and looking them up waits for no store.
struct tile {
  std::byte* data;
  pack* cell;
  unsigned bytes;  // from here to the end of the chunk
};

// The tiles of one chunk of every rank's stretch, rank by rank. Each block starts with another rank, so that all links
// of a mesh are busy at once.
template <class V, class CellOf>
class tile_walk {
 public:
  RONDO_ON_GPU tile_walk(const device_comm& c, const array<byte_range, max_peers>& ranges, std::size_t first,
                         CellOf cell_of)
      : c_{c}, ranges_{ranges}, first_{first}, cell_of_{cell_of}, peer_{(c.rank + V::block()) % c.size} {}

  // Passes over the ranks that have nothing left in this chunk, and says whether any has.
  RONDO_ON_GPU bool has_more() {
    RONDO_ROLLED
    while (offset_ >= bytes_ && visited_ < c_.size) {
      ++visited_;
      peer_ = peer_ + 1 == c_.size ? 0 : peer_ + 1;
      const std::size_t all = ranges_.at[V::uniform(peer_)].bytes;
      const std::size_t chunk = sizeof(pack) << c_.chunk_bits;
      bytes_ = static_cast<unsigned>(all <= first_ ? 0 : all - first_ < chunk ? all - first_ : chunk);
      offset_ = 0;
    }
    return offset_ < bytes_;
  }

  // It has no bytes after the last.
  RONDO_ON_GPU tile next() {
    if (!has_more()) return {};
    const unsigned peer = V::uniform(peer_);
    const tile found{ranges_.at[peer].data + first_ + offset_, cell_of_(peer) + (offset_ / sizeof(pack)),
                     bytes_ - offset_};
    offset_ += V::threads() * unsigned{sizeof(pack)};
    return found;
  }

 private:
  const device_comm& c_;
  const array<byte_range, max_peers>& ranges_;
  std::size_t first_;
  CellOf cell_of_;
  unsigned peer_, visited_ = 0, offset_ = 0, bytes_ = 0;
};

// Copies a chunk of every stretch into its rank's cell, or out of it. A thread issues four loads before it needs one.
template <class V, bool IntoCells, class CellOf>
RONDO_ON_GPU void move_chunk(const device_comm& c, const array<byte_range, max_peers>& ranges, std::size_t first,
                             CellOf cell_of) {
  constexpr unsigned in_flight = 4;
  const unsigned own = V::thread() * unsigned{sizeof(pack)};
  tile_walk<V, CellOf> walk{c, ranges, first, cell_of};
  RONDO_ROLLED
  while (walk.has_more()) {
    array<tile, in_flight> tiles{};
    RONDO_UNROLLED
    for (tile& t : tiles.at) t = walk.next();
    array<pack, in_flight> held{};
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k) {
      const tile& t = tiles.at[k];
      if (own >= t.bytes) continue;
      held.at[k] =
          IntoCells ? read_some<V>(t.data + own, fill_of(own, t.bytes)) : V::template read<pack>(t.cell + V::thread());
    }
    V::await_loads();
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k) {
      const tile& t = tiles.at[k];
      if (own >= t.bytes) continue;
      if constexpr (IntoCells) {
        V::write(t.cell + V::thread(), held.at[k]);
      } else {
        write_some<V>(t.data + own, fill_of(own, t.bytes), held.at[k]);
      }
    }
  }
}

struct two_shot_args {
  device_comm all;
  peer_pattern plan;
};

// Every other call, as some of these phases. An allreduce has all three, and 2(n-1)/n times the buffer leave each rank.
//
//   scatter   rank 0: a0 a1 a2      fold   a0+b0+c0  .  .      gather   s0 s1 s2
//             rank 1: b0 b1 b2             .  a1+b1+c1  .               s0 s1 s2
//             rank 2: c0 c1 c2             .  .  a2+b2+c2               s0 s1 s2
//
// A chunk of every input is read before that of any output is written, so it may run in place.
template <class V, class Rule>
RONDO_KERNEL two_shot_kernel(RONDO_ARGUMENT two_shot_args o) {
  const device_comm& c = o.all;
  const peer_pattern& plan = o.plan;
  const unsigned packs = 1U << c.chunk_bits;
  channel<V> ch{c};

  const auto exchange = [&] {
    V::barrier();
    ch.post_flags();
    ch.await_flags();
    return ch.agree();
  };

  for_each_chunk(c, ch, [&](std::size_t first) {
    const auto at = [&](unsigned i) { return first + (i * sizeof(pack)); };

    ch.begin_step();
    move_chunk<V, true>(c, plan.scatter, first, [&](unsigned peer) { return ch.cell(peer, c.rank); });
    if (!exchange()) return false;

    const pack* const sources = ch.cell(c.rank, plan.first_source);
    if (plan.two_steps) ch.begin_step();
    RONDO_ROLLED
    for (unsigned i = V::thread(); i < packs && at(i) < plan.result.bytes; i += V::threads()) {
      typename Rule::lanes all = fold_packs<Rule, max_peers>(plan.sources, [&](unsigned source) {
        return V::template read<pack>(sources + (source * c.shape.slot_bytes / sizeof(pack)) + i);
      });
      Rule::divide(all, c.divisor);
      const pack value = Rule::close(all);
      if (plan.result.data != nullptr)
        write_some<V>(plan.result.data + at(i), fill_of(at(i), plan.result.bytes), value);
      RONDO_ROLLED
      for (unsigned peer = 0; peer < c.size; ++peer)
        if ((plan.readers >> peer) % 2 != 0) V::write(ch.cell(peer, c.rank) + i, value);
    }
    if (plan.two_steps && !exchange()) return false;

    move_chunk<V, false>(c, plan.gather, first, [&](unsigned peer) { return ch.cell(c.rank, peer); });
    return true;
  });
}

}  // namespace rondo::detail::gpu
