// One pass of data through shared memory, from which all but the most tuned collectives are made. Some ranks write a
// row of cells each, and some read from the rows. Long cells go a chunk at a time, with the reading one step behind the
// writing. A rank whose cells lie in its shared heap posts references to them, once, and they are read in place.
//
//               cell 0   cell 1   cell 2
//   rank 0    |        |        |        |      alltoall: rank r writes row r and reads column r
//   rank 1    |        |        |        |      gather:   one cell a row, and the root reads them all
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/shm/workspace.hpp>
#include <span>

namespace rondo::detail {

// The simplest case: one step, in which every rank posts `bytes` and collects everyone's into `posts`. Returns the
// step, which the caller must finish when it has read them.
inline std::uint64_t post_and_collect(shm_workspace& shm, const std::byte* mine, std::size_t bytes,
                                      std::span<operand> posts) {
  const std::uint64_t step = shm.begin();
  shm.writer.copy(shm.reserve(step, bytes), mine, bytes);
  shm.post(step);
  shm.prefetch_slot(step + 1, bytes);
  for (int rank = 0; rank < shm.size(); ++rank)
    posts[static_cast<std::size_t>(rank)].data = rank == shm.rank() ? mine : shm.collect(rank, step, bytes);
  shm.infer_all_done(step - 1);
  return step;
}

class shm_exchange {
 public:
  // All ranks must give the same number of cells, and of elements in the longest cell.
  shm_exchange(shm_workspace& shm, std::size_t cells, std::size_t longest, std::size_t element_size)
      : shm_{shm},
        cells_{cells},
        element_size_{element_size},
        chunk_length_{longest},
        stride_{longest * element_size},
        takes_references_{stride_ >= min_referenced_cell_bytes} {
    if (stride_ > min_chunk_bytes || cells * stride_ > shm.capacity()) {
      chunk_length_ = std::max<std::size_t>(chunk_bytes(shm.capacity(), cells, stride_) / element_size, 1);
      stride_ = round_up(chunk_length_ * element_size, cache_line);
      steps_ = divide_up(longest, chunk_length_);
    }
    first_step_ = shm.begin(steps_);
  }

  // How much of a long cell goes in one step, through slots of that capacity.
  static std::size_t chunk_bytes(std::size_t capacity, std::size_t cells, std::size_t cell_bytes) {
    const std::size_t wanted = std::clamp<std::size_t>(round_up(cell_bytes / 4, page_size), min_chunk_bytes, 128 << 10);
    return std::min(wanted, capacity / cells / cache_line * cache_line);
  }

  // If this rank `writes`, `source(cell)` gives what goes into a cell of its row. `read` is called once for each chunk,
  // and must collect the same cells each time.
  void run(bool writes, auto source, auto read) {
    const bool by_reference = writes && takes_references_ && !overwrites_input && post_references(source);
    for (std::size_t i = 0; i <= steps_; ++i) {
      if (i < steps_ && writes && !by_reference) post_chunk(i, source);
      if (i == 0) continue;
      reading_ = i - 1;
      read();
      if (i == steps_ && has_read_in_place_) shm_.require_none_revoked();
      shm_.finish(first_step_ + reading_);
    }
    if (by_reference) shm_.await_done(first_step_ + steps_ - 1);
  }

  // The remaining functions are for use inside `read`.

  // The part of a cell's source or target that the present chunk covers.
  [[nodiscard]] chunk chunk_of(chunk whole) const { return chunk_of(whole, element_size_); }
  [[nodiscard]] chunk chunk_of(chunk whole, std::size_t width) const {
    return whole.part(reading_ * chunk_length_, chunk_length_, width);
  }

  // Waits for the present chunk of a cell in a peer's row.
  const std::byte* collect(int peer, std::size_t cell) {
    shm_workspace::referenced_buffers& known = shm_.peers[static_cast<std::size_t>(peer)];
    if (reading_ == 0 || !takes_references_ || !known.in_place) {
      const std::byte* const row = shm_.collect(peer, first_step_ + reading_, cells_ * stride_);
      shm_.infer_done(peer, first_step_ - 1);
      if (takes_references_ && reading_ == 0) known.in_place = shm_.has_references(peer, first_step_);
      if (!takes_references_ || !known.in_place) return row + (cell * stride_);
      known.in = shm_.reference(peer, first_step_, cell);
      has_read_in_place_ = true;
    }
    return known.in.data == nullptr ? nullptr : known.in.data + (reading_ * chunk_length_ * element_size_);
  }

  // Copies the present chunk to its place in `target`.
  void copy(const std::byte* from, chunk target) const {
    if (const chunk to = chunk_of(target); to.data != from)
      (streams_output ? cpu::copy_nontemporal : cpu::copy)(to.data, from, to.count * element_size_);
  }

  bool streams_output = false;    // past the caches, for an output that would not stay in them anyway
  bool overwrites_input = false;  // `read` writes to the cells' sources, so peers cannot read those in place

 private:
  static constexpr std::size_t min_chunk_bytes = 8 << 10;

  // Below this, waiting for the readers costs more than copying for them.
  static constexpr std::size_t min_referenced_cell_bytes = 8 << 10;

  // Returns false, and posts nothing, unless every cell lies in the shared heap or is empty.
  bool post_references(auto source) {
    const std::span places = std::span{shm_.own_places}.first(cells_);
    for (std::size_t cell = 0; cell < cells_; ++cell) {
      const chunk from = source(cell);
      const bool is_empty = from.data == nullptr || from.count == 0;
      places[cell] = is_empty ? os::heap_location{} : shm_.heap().find(from.data, from.count * element_size_);
      if (!is_empty && !places[cell]) return false;
    }
    if (std::ranges::none_of(places, &os::heap_location::operator bool)) return false;
    shm_.reserve(first_step_, 0);
    shm_.attach(first_step_, places);
    shm_.post(first_step_);
    return true;
  }

  void post_chunk(std::size_t index, auto source) {
    std::byte* const row = shm_.reserve(first_step_ + index, cells_ * stride_);
    for (std::size_t cell = 0; cell < cells_; ++cell) {
      const chunk from = chunk{source(cell)}.part(index * chunk_length_, chunk_length_, element_size_);
      if (from.data != nullptr) shm_.writer.copy(row + (cell * stride_), from.data, from.count * element_size_);
      if (steps_ > 1 && shm_.other_work) shm_.other_work();
    }
    if (takes_references_ && index == 0) shm_.attach(first_step_, {});
    shm_.post(first_step_ + index);
  }

  shm_workspace& shm_;
  std::size_t cells_, element_size_;
  std::size_t chunk_length_;  // in elements
  std::size_t stride_;        // the bytes from one cell to the next
  bool takes_references_, has_read_in_place_ = false;
  std::size_t steps_ = 1, reading_ = 0;
  std::uint64_t first_step_ = 0;
};

}  // namespace rondo::detail
