// Two-shot allreduce and reduce in shared memory. Each chunk of the vector has one slice for each rank. There are two
// waits, and a rank reads 2(n-1)/n of the vector from its peers.
//
//   post      a rank writes the others' slices of its input into its own slot
//   fold      it reduces its slice from everyone's slots, and writes the result over what it has read in each
//   gather    it copies the others' results from its own slot
//
// So whoever writes a line has just read it, and owns it. Writing to a line that another core has read would cost a
// further transfer, and up to three times the time. The three phases work on three consecutive chunks, so that what a
// rank waits for was begun a phase ago. In a reduce, only the root gets results.
//
// Buffers in the shared heap save copies, rank by rank. Such an input is folded where it lies. Peers write their
// results straight into an output that they may write to, and fetch this rank's result from any other such output.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/workspace.hpp>
#include <span>

namespace rondo::detail {

class two_shot_reduction {
 public:
  two_shot_reduction(shm_workspace& shm, const coll_args& args, std::span<operand> sources)
      : shm_{shm},
        args_{args},
        sources_{sources},
        n_{static_cast<std::size_t>(shm.size())},
        me_{static_cast<std::size_t>(shm.rank())} {
    const std::size_t wanted = std::clamp<std::size_t>(round_up(args.bytes() / n_ / 2, page_size), 8 << 10, 128 << 10);
    const std::size_t slice_bytes = std::min(wanted, shm.capacity() / n_ / cache_line * cache_line);
    length_ = std::clamp<std::size_t>(divide_up(args.count, n_), 1,
                                      std::max<std::size_t>(slice_bytes / args.element_size, 1));
    stride_ = round_up(length_ * args.element_size, cache_line);
    chunks_ = std::max<std::size_t>(divide_up(args.count, length_ * n_), 1);
    first_step_ = shm.begin(chunks_);
    if (args.bytes() < shm_layout::min_referenced_bytes) return;
    in_ = shm.heap().find(args.in, args.bytes());
    out_ = args.out == args.in ? in_ : shm.heap().find(args.out, args.bytes());
    if (args.kind == collective::reduce && out_.writable == 0) out_ = {};
    if (out_.writable == 0 && args.bytes() < shm_layout::min_fetched_bytes) in_ = out_ = {};
  }

  void run() {
    write_permit permit{shm_, out_, args_.out, args_.bytes()};
    for (std::size_t i = 0; i < chunks_ + 2; ++i) {
      if (i < chunks_) post(i);
      if (i >= 1 && i <= chunks_) fold(i - 1);
      if (i >= 2) gather(i - 2);
    }
    permit.writers_have_finished();
    shm_.infer_all_done(first_step_ - 1);
    // A rank that has got all results knows that its input has been read.
    if (is_fetched_from_ || (in_ && args_.out == nullptr)) shm_.await_done(first_step_ + chunks_ - 1);
  }

 private:
  // In the following, `index` is that of a chunk. The last slices are short or empty.
  struct slice {
    std::size_t count, offset, bytes;
  };

  [[nodiscard]] slice slice_of(std::size_t index, std::size_t rank) const {
    const std::size_t first = std::min(args_.count, ((index * n_) + rank) * length_);
    const std::size_t count = std::min(length_, args_.count - first);
    return {count, first * args_.element_size, count * args_.element_size};
  }

  [[nodiscard]] std::byte* cell(std::size_t owner, std::size_t index, std::size_t rank) const {
    return shm_.payload(static_cast<int>(owner), first_step_ + index, shm_.capacity()) + (rank * stride_);
  }

  void each_peer(auto visit) const {
    for (std::size_t peer = me_ + 1; peer != me_ + n_; ++peer) visit(peer < n_ ? peer : peer - n_);
  }

  void post(std::size_t index) {
    const bool needs_slot = !in_ || (args_.out != nullptr && out_.writable == 0);
    if (index != 0 && !needs_slot) return;
    shm_.reserve(first_step_ + index, shm_.capacity());
    each_peer([&](std::size_t peer) {
      if (in_) return;
      const slice theirs = slice_of(index, peer);
      // A rank that gets no results has not read these lines back, so it does not own them.
      if (args_.out == nullptr) {
        shm_.writer.copy(cell(me_, index, peer), args_.in + theirs.offset, theirs.bytes);
      } else {
        cpu::copy(cell(me_, index, peer), args_.in + theirs.offset, theirs.bytes);
      }
    });
    const std::array places{in_, out_};
    if (index == 0) shm_.attach(first_step_, std::span{places}.first(in_ || out_ ? 2 : 0));
    shm_.post(first_step_ + index);
  }

  void learn_buffers_of(std::size_t peer) {
    const auto rank = static_cast<int>(peer);
    shm_.collect(rank, first_step_, 0);
    shm_.peers[peer] = {};
    if (!shm_.has_references(rank, first_step_)) return;
    shm_.peers[peer] = {.in = shm_.reference(rank, first_step_, 0), .out = shm_.reference(rank, first_step_, 1)};
    uses_peers_buffers_ = true;
  }

  // Where a peer wants this rank's result, or null if it wants none or will fetch it.
  [[nodiscard]] std::byte* target_for(std::size_t peer, std::size_t index, const slice& mine) {
    if (args_.kind == collective::reduce && std::cmp_not_equal(peer, args_.root)) return nullptr;
    if (const peer_buffer& out = shm_.peers[peer].out; out.writable) return out.data + mine.offset;
    is_fetched_from_ = static_cast<bool>(out_);
    if (is_fetched_from_) return nullptr;
    shm_.collect(static_cast<int>(peer), first_step_ + index, 0);
    return cell(peer, index, me_);
  }

  void fold(std::size_t index) {
    const slice mine = slice_of(index, me_);
    sources_[me_] = {args_.in + mine.offset};
    each_peer([&](std::size_t peer) {
      if (index == 0) learn_buffers_of(peer);
      const std::byte* const in_place = shm_.peers[peer].in.data;
      if (in_place == nullptr) shm_.collect(static_cast<int>(peer), first_step_ + index, 0);
      sources_[peer] = {in_place != nullptr ? in_place + mine.offset : cell(peer, index, me_)};
    });
    const bool has_output = args_.out != nullptr;
    const std::size_t first_peer = has_output ? (me_ + 1 < n_ ? me_ + 1 : 0) : static_cast<std::size_t>(args_.root);
    std::byte* const first_target = target_for(first_peer, index, mine);
    std::byte* const result = has_output ? args_.out + mine.offset : first_target;
    args_.fold({.sources = sources_,
                .out = result,
                .mirror = has_output ? first_target : nullptr,
                .count = mine.count,
                .ranks = shm_.size()});
    each_peer([&](std::size_t peer) {
      if (std::byte* const target = peer != first_peer ? target_for(peer, index, mine) : nullptr)
        cpu::copy(target, result, mine.bytes);
    });
    shm_.post_folded(first_step_ + index);
  }

  void gather(std::size_t index) {
    const bool is_last = index + 1 == chunks_;
    each_peer([&](std::size_t peer) {
      if (args_.out == nullptr || (out_.writable != 0 && !is_last)) return;
      shm_.await_folded(static_cast<int>(peer), first_step_ + index);
      if (out_.writable != 0) return;
      const slice theirs = slice_of(index, peer);
      const std::byte* const in_place = shm_.peers[peer].out.data;
      const std::byte* const result = in_place != nullptr ? in_place + theirs.offset : cell(me_, index, peer);
      if (in_ && args_.out == args_.in) {
        shm_.output_writer.copy(args_.out + theirs.offset, result, theirs.bytes);
      } else {
        cpu::copy(args_.out + theirs.offset, result, theirs.bytes);
      }
    });
    if (is_last && uses_peers_buffers_) shm_.require_none_revoked();
    shm_.finish(first_step_ + index);
  }

  shm_workspace& shm_;
  const coll_args& args_;
  std::span<operand> sources_;
  std::size_t n_, me_;
  std::size_t length_ = 0;  // the elements of a slice
  std::size_t stride_ = 0;  // the bytes from one cell of a slot to the next
  std::size_t chunks_ = 0;
  std::uint64_t first_step_ = 0;
  os::heap_location in_, out_;  // this rank's buffers, if it refers to them
  bool uses_peers_buffers_ = false, is_fetched_from_ = false;
};

}  // namespace rondo::detail
