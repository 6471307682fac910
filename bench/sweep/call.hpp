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
  call(rondo::communicator& world, const collective_kind& kind, const workload& w, std::size_t elements, int root);

  [[nodiscard]] std::size_t count() const { return share_; }  // of an even share, or of the whole vector
  [[nodiscard]] std::size_t bytes() const;                    // of the larger buffer

  // Each takes the start of its room. In place, the two rooms are one.
  [[nodiscard]] std::span<std::byte> input(std::byte* room) const;
  [[nodiscard]] std::span<std::byte> output(std::byte* room) const;
  void run(std::byte* input_room, std::byte* output_room) const;

  // If every rank's input repeated its `input_pattern`.
  [[nodiscard]] pattern input_pattern(int salt) const { return w_.expected(rank_, 1, salt); }
  [[nodiscard]] std::uint64_t count_wrong(std::byte* output_room, int salt) const;

  bool in_place = false;

 private:
  // A run of the output is the fold of the inputs of `ranks` ranks from `first`, from their element `from`.
  struct origin {
    int first, ranks;
    std::size_t from, count;
  };

  [[nodiscard]] std::size_t share(int owner, int peer) const;
  [[nodiscard]] std::size_t before(int owner, int peer) const;
  [[nodiscard]] std::vector<origin> origins() const;

  rondo::communicator& world_;
  const collective_kind& kind_;
  const workload& w_;
  int rank_, size_, root_;
  std::size_t share_;
  std::vector<std::size_t> counts_;
  std::size_t mine_, before_mine_, all_;
};

}  // namespace bench
