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
  // No buffer has more than `elements`. With `even_shares`, even a call such as allgatherv has equal counts.
  call(int rank, int size, const collective_kind& kind, const workload& w, std::size_t elements, int root,
       bool even_shares = false);

  [[nodiscard]] const collective_kind& kind() const { return kind_; }
  [[nodiscard]] const workload& work() const { return w_; }
  [[nodiscard]] int root() const { return root_; }
  [[nodiscard]] std::size_t count() const { return share_; }  // of an even share, or of the whole vector
  [[nodiscard]] std::size_t bytes() const;                    // of the larger buffer

  // The buffers, given the base addresses of the input and output regions. In place, the two regions are the same.
  [[nodiscard]] std::span<std::byte> input(std::byte* base) const;
  [[nodiscard]] std::span<std::byte> output(std::byte* base) const;

  // `comm` is a communicator, or the result of its on(stream). `copy` is the device's memcpy.
  void run(auto&& comm, std::byte* input_base, std::byte* output_base, auto copy) const;

  // The same without `tensor_lengths`. It returns the call's result, so `comm` may also be a communicator's async().
  auto run_once(auto&& comm, std::byte* input_base, std::byte* output_base, auto copy) const;

  // Each rank fills its input by repeating this pattern, and `count_wrong` then checks the output.
  [[nodiscard]] pattern input_pattern(int seed) const { return w_.expected(rank_, 1, seed); }
  [[nodiscard]] std::uint64_t count_wrong(const std::byte* at, int seed) const;  // in the output, or a copy of it

  bool in_place = false;
  std::span<const std::size_t> tensor_lengths;  // for --replay: one allreduce for each tensor
  bool batched = false;

 private:
  // `count` consecutive elements of the output. They reduce the inputs of `ranks` ranks, starting with rank `first`,
  // from the input element `from` on.
  struct output_run {
    int first, ranks;
    std::size_t from, count;
  };

  void run_per_tensor(auto& comm, const std::byte* in, std::byte* out) const {
    for (std::size_t at = 0; const std::size_t count : tensor_lengths) {
      comm.allreduce(rondo::dynamic::const_span{in + at, count, w_.element},
                     rondo::dynamic::span{out + at, count, w_.element}, w_.operation);
      at += count * w_.element_size;
    }
  }

  [[nodiscard]] std::size_t share(int owner, int peer) const;
  [[nodiscard]] std::size_t before(int owner, int peer) const;
  [[nodiscard]] std::vector<output_run> output_runs() const;

  const collective_kind& kind_;
  const workload& w_;
  int rank_, size_, root_;
  bool uneven_;
  std::size_t share_;
  std::vector<std::size_t> counts_;
  std::size_t mine_, before_mine_, all_;
};

auto call::run_once(auto&& comm, std::byte* input_base, std::byte* output_base, auto copy) const {
  const std::span<std::byte> source = input(input_base);
  const std::span<std::byte> target = output(output_base);
  const rondo::dynamic::const_span in{source.data(), kind_.all_in ? all_ : mine_, w_.element};
  const rondo::dynamic::span out{target.data(), kind_.all_out ? all_ : mine_, w_.element};
  const rondo::dynamic::op op = w_.operation;
  const bool v = kind_.uneven;
  switch (kind_.id) {
    case collective::barrier: return comm.barrier();
    case collective::broadcast:
      // Out of place it includes the root's own copy, as in nccl-tests.
      if (!in_place && rank_ == root_ && !source.empty()) copy(target.data(), source.data(), source.size());
      return comm.broadcast(out, root_);
    case collective::allreduce: return comm.allreduce(in, out, op);
    case collective::reduce: return comm.reduce(in, out, root_, op);
    case collective::scan: return comm.scan(in, out, op);
    case collective::exscan: return comm.exscan(in, out, op);
    case collective::sendrecv: return comm.sendrecv(in, (rank_ + 1) % size_, out, (rank_ + size_ - 1) % size_);
    case collective::reduce_scatter:
      return v ? comm.reduce_scatterv(in, out, counts_, op) : comm.reduce_scatter(in, out, op);
    case collective::allgather: return v ? comm.allgatherv(in, out, counts_) : comm.allgather(in, out);
    case collective::gather: return v ? comm.gatherv(in, out, counts_, root_) : comm.gather(in, out, root_);
    case collective::scatter: return v ? comm.scatterv(in, out, counts_, root_) : comm.scatter(in, out, root_);
    case collective::alltoall: break;
  }
  return v ? comm.alltoallv(in, counts_, out, counts_) : comm.alltoall(in, out);
}

void call::run(auto&& comm, std::byte* input_base, std::byte* output_base, auto copy) const {
  if (tensor_lengths.empty()) return run_once(comm, input_base, output_base, copy);
  if (!batched) return run_per_tensor(comm, input_base, output_base);
  auto batch = comm.batch();
  run_per_tensor(batch, input_base, output_base);
  batch.run();
}

}  // namespace bench
