// One pass through the window, from which all but the most tuned collectives are made. Some ranks write a row of cells
// each, and some read from the rows. Long cells go a chunk at a time, with the reading one step behind the writing.
//
//               cell 0   cell 1   cell 2
//   rank 0    |        |        |        |      alltoall: rank r writes row r and reads column r
//   rank 1    |        |        |        |      gather:   one cell a row, and the root reads them all
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/shm/workspace.hpp>

namespace rondo::detail {

class shm_exchange {
 public:
  // All ranks give the same number of cells, and of elements in the longest.
  shm_exchange(shm_workspace& w, std::size_t cells, std::size_t longest, std::size_t element_size)
      : w_{w}, cells_{cells}, element_size_{element_size}, chunk_{longest}, stride_{longest * element_size} {
    constexpr std::size_t one_step = 8 << 10;
    if (stride_ > one_step || cells * stride_ > w.capacity()) {
      const std::size_t wanted = std::clamp<std::size_t>(round_up(stride_ / 4, page_size), one_step, 128 << 10);
      const std::size_t room = std::min(wanted, w.capacity() / cells / cache_line * cache_line);
      chunk_ = std::max<std::size_t>(room / element_size, 1);
      stride_ = round_up(chunk_ * element_size, cache_line);
      steps_ = divide_up(longest, chunk_);
    }
    first_ = w.begin(steps_);
  }

  // `source(cell)` gives what goes into a cell, if this rank `writes`. `read` is called once for each chunk.
  void run(bool writes, auto source, auto read) {
    for (std::size_t i = 0; i <= steps_; ++i) {
      if (i < steps_ && writes) {
        std::byte* const row = w_.reserve(first_ + i, cells_ * stride_);
        for (std::size_t cell = 0; cell < cells_; ++cell) {
          const chunk from = chunk{source(cell)}.part(i * chunk_, chunk_, element_size_);
          if (from.data != nullptr) w_.writer.copy(row + (cell * stride_), from.data, from.count * element_size_);
        }
        w_.post(first_ + i);
      }
      if (i == 0) continue;
      reading_ = i - 1;
      read();
      w_.finish(first_ + reading_);
    }
  }

  // The rest are for `read`. The part of a cell's source or target that this chunk covers:
  [[nodiscard]] chunk chunk_of(chunk whole) const { return chunk_of(whole, element_size_); }
  [[nodiscard]] chunk chunk_of(chunk whole, std::size_t width) const {
    return whole.part(reading_ * chunk_, chunk_, width);
  }

  const std::byte* collect(int peer, std::size_t cell) {
    const std::byte* const row = w_.collect(peer, first_ + reading_, cells_ * stride_);
    w_.infer_done(peer, first_ - 1);
    return row + (cell * stride_);
  }

  void copy(const std::byte* from, chunk whole) const {
    if (const chunk to = chunk_of(whole); to.data != from)
      (past_caches ? cpu::copy_nontemporal : cpu::copy)(to.data, from, to.count * element_size_);
  }

  bool past_caches = false;  // for an output that would not stay in them anyway

 private:
  shm_workspace& w_;
  std::size_t cells_, element_size_, chunk_, stride_;
  std::size_t steps_ = 1, reading_ = 0;
  std::uint64_t first_ = 0;
};

}  // namespace rondo::detail
