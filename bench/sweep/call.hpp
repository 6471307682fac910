// One collective at one size: where its buffers lie, how it is called, and what its output must hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "collectives.hpp"
#include "workloads.hpp"

namespace bench {

class call {
 public:
  // No buffer has more than `elements`.
  call(int rank, int size, const collective_kind& kind, const workload& w, std::size_t elements, int root);

  [[nodiscard]] const collective_kind& kind() const { return kind_; }
  [[nodiscard]] const workload& work() const { return w_; }
  [[nodiscard]] int root() const { return root_; }
  [[nodiscard]] std::size_t count() const { return share_; }  // of an even share, or of the whole vector
  [[nodiscard]] std::size_t bytes() const;                    // of the larger buffer

  // Each takes the start of its room. In place, the two rooms are one.
  [[nodiscard]] std::span<std::byte> input(std::byte* room) const;
  [[nodiscard]] std::span<std::byte> output(std::byte* room) const;

  // `mode` is a communicator, or has been said in front of one. `copy` is like memcpy, for its device.
  void run(auto&& mode, std::byte* input_room, std::byte* output_room, auto copy) const;

  // If every rank's input repeated its `input_pattern`.
  [[nodiscard]] pattern input_pattern(int salt) const { return w_.expected(rank_, 1, salt); }
  [[nodiscard]] std::uint64_t count_wrong(const std::byte* at, int salt) const;  // in the output, or a copy of it

  bool in_place = false;
  std::span<const std::size_t> pieces;  // if there are any, an allreduce is one for each
  bool batched = false;

 private:
  // A run of the output is the fold of the inputs of `ranks` ranks from `first`, from their element `from`.
  struct origin {
    int first, ranks;
    std::size_t from, count;
  };

  void run_pieces(auto& mode, const std::byte* in, std::byte* out) const {
    for (std::size_t at = 0; const std::size_t count : pieces) {
      mode.allreduce(rondo::dynamic::const_span{in + at, count, w_.element},
                     rondo::dynamic::span{out + at, count, w_.element}, w_.operation);
      at += count * w_.element_size;
    }
  }

  [[nodiscard]] std::size_t share(int owner, int peer) const;
  [[nodiscard]] std::size_t before(int owner, int peer) const;
  [[nodiscard]] std::vector<origin> origins() const;

  const collective_kind& kind_;
  const workload& w_;
  int rank_, size_, root_;
  std::size_t share_;
  std::vector<std::size_t> counts_;
  std::size_t mine_, before_mine_, all_;
};

void call::run(auto&& mode, std::byte* input_room, std::byte* output_room, auto copy) const {
  const std::span<std::byte> source = input(input_room);
  const std::span<std::byte> target = output(output_room);
  const rondo::dynamic::const_span in{source.data(), kind_.all_in ? all_ : mine_, w_.element};
  const rondo::dynamic::span out{target.data(), kind_.all_out ? all_ : mine_, w_.element};
  const rondo::dynamic::op op = w_.operation;
  const bool v = kind_.uneven;
  switch (kind_.id) {
    case collective::barrier: return mode.barrier();
    case collective::broadcast:
      // Out of place it includes the root's own copy, as in nccl-tests.
      if (!in_place && rank_ == root_ && !source.empty()) copy(target.data(), source.data(), source.size());
      return mode.broadcast(out, root_);
    case collective::allreduce:
      if (pieces.empty()) return mode.allreduce(in, out, op);
      if (!batched) return run_pieces(mode, source.data(), target.data());
      {
        auto batch = mode.batch();
        run_pieces(batch, source.data(), target.data());
        return batch.run();
      }
    case collective::reduce: return mode.reduce(in, out, root_, op);
    case collective::scan: return mode.scan(in, out, op);
    case collective::exscan: return mode.exscan(in, out, op);
    case collective::sendrecv: return mode.sendrecv(in, (rank_ + 1) % size_, out, (rank_ + size_ - 1) % size_);
    case collective::reduce_scatter:
      return v ? mode.reduce_scatterv(in, out, counts_, op) : mode.reduce_scatter(in, out, op);
    case collective::allgather: return v ? mode.allgatherv(in, out, counts_) : mode.allgather(in, out);
    case collective::gather: return v ? mode.gatherv(in, out, counts_, root_) : mode.gather(in, out, root_);
    case collective::scatter: return v ? mode.scatterv(in, out, counts_, root_) : mode.scatter(in, out, root_);
    case collective::alltoall: return v ? mode.alltoallv(in, counts_, out, counts_) : mode.alltoall(in, out);
  }
}

}  // namespace bench
