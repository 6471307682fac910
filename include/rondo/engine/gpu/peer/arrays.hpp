// The arrays that an island's ranks have allocated together, and mapped into each other, so that a call can read its
// peers' buffers where they lie.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <rondo/core/call_header.hpp>
#include <rondo/device/gpu/kernel_args.hpp>
#include <rondo/os/memory.hpp>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

class shared_arrays {
 public:
  // The same on all ranks of the island.
  [[nodiscard]] bool any() const { return made_ != 0; }

  // `buffers` has each member's array. Returns this rank's, which keeps the others mapped.
  os::mapping add(std::vector<os::mapping> buffers, std::size_t me, std::size_t bytes) {
    std::byte* const own = buffers[me].get();
    const auto all = std::make_shared<const std::vector<os::mapping>>(std::move(buffers));
    if (by_address_.size() >= next_sweep_) {
      std::erase_if(by_address_, [](const auto& each) { return each.second.buffers.expired(); });
      next_sweep_ = 2 * by_address_.size();
    }
    by_address_.erase(by_address_.lower_bound(address_of(own)), by_address_.lower_bound(address_of(own) + bytes));
    by_address_[address_of(own)] = {++made_, bytes, all};
    return {all, own};
  }

  // Where the arrays start that hold the two buffers which peers would read. `arrays` stays zero if either lies in
  // none.
  [[nodiscard]] zero_copy_args find(std::span<const std::byte> input, std::span<const std::byte> output) const {
    zero_copy_args found{};
    found.enabled = true;
    const std::uint64_t of_input = locate(input, found.inputs);
    const std::uint64_t of_output = locate(output, found.outputs);
    if (of_input != 0 && of_output != 0) found.arrays = (of_input << 32) | of_output;
    return found;
  }

 private:
  struct entry {
    std::uint32_t id;
    std::size_t bytes;
    std::weak_ptr<const std::vector<os::mapping>> buffers;
  };

  static std::uintptr_t address_of(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

  // Returns the array's id, or zero.
  std::uint32_t locate(std::span<const std::byte> buffer, array<const std::byte*, max_peers>& starts) const {
    const auto after = by_address_.upper_bound(address_of(buffer.data()));
    if (after == by_address_.begin()) return 0;
    const auto& [first, found] = *std::prev(after);
    const auto all = found.buffers.lock();
    if (!all || address_of(buffer.data()) - first + buffer.size() > found.bytes) return 0;
    for (std::size_t member = 0; member < all->size(); ++member) starts.at[member] = (*all)[member].get();
    return found.id;
  }

  // Clang 15 crashes on this map in a GPU source, unless it has answered this question before it lays out a node.
  static_assert(!std::is_copy_assignable_v<std::pair<const std::uintptr_t, entry>>);

  std::map<std::uintptr_t, entry> by_address_;
  std::size_t next_sweep_ = 0;
  std::uint32_t made_ = 0;
};

// The buffers of a call that its island's other ranks would read: its inputs, and in a call that gathers results,
// those. `one_kernel` is false if the call runs in stages, where an allgather reads only outputs.
inline zero_copy_args find_arrays_of(const shared_arrays& arrays, const coll_args& args, int ranks, bool one_kernel) {
  if (args.is_displaced()) return arrays.find({}, {});  // the others know nothing of this rank's displacements
  const bool gathers = args.kind == collective::allgather;
  const std::span<const std::byte> out{args.out, args.all_bytes(ranks)};
  if (args.kind == collective::broadcast || (gathers && !one_kernel)) return arrays.find(out, out);
  const std::span<const std::byte> in{args.in, gathers ? args.bytes() : out.size()};
  return arrays.find(in, args.kind == collective::allreduce ? out : in);
}

}  // namespace rondo::detail::gpu
