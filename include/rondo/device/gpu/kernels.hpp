// The kernels of one operator, with their types erased, and the list of all that a program has.
#pragma once

#include <algorithm>
#include <atomic>
#include <rondo/core/alignment.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/gpu/copy_kernels.hpp>
#include <rondo/device/gpu/peer_kernels.hpp>
#include <span>
#include <utility>

namespace rondo::detail::gpu {

// A runtime loads a kernel at its first launch, and may wait for all running kernels to do so. Those may be waiting for
// this very launch, so a communicator loads them all when it starts.
template <class V>
struct kernel_set {
  void (*fold)(fold_args);
  void (*ragged_fold)(fold_args);
  void (*one_shot)(one_shot_args);
  void (*two_shot)(two_shot_args);
  const kernel_set* next;

  template <class Rule>
  static const kernel_set& of() {
    static_cast<void>(&listed_at_start<Rule>);
    static kernel_set set{fold_kernel<V, Rule>, ragged_fold_kernel<V, Rule>, one_shot_kernel<V, Rule>,
                          two_shot_kernel<V, Rule>, nullptr};
    [[maybe_unused]] static const bool listed = enlist(set);
    return set;
  }

  [[gnu::cold]] static void preload_all() {
    const auto load = [](auto... kernels) { (V::preload(reinterpret_cast<const void*>(kernels)), ...); };
    load(batch_copy_kernel<V>, staging_kernel<V>, signal_kernel<V>, graph_lock_kernel<V>);
    for (const kernel_set* set = all(); set != nullptr; set = set->next)
      load(set->fold, set->ragged_fold, set->one_shot, set->two_shot);
  }

 private:
  static bool enlist(kernel_set& set) noexcept {
    set.next = all();
    while (!all().compare_exchange_weak(set.next, &set)) {
    }
    return true;
  }

  static std::atomic<const kernel_set*>& all() {
    static std::atomic<const kernel_set*> first = nullptr;
    return first;
  }

  template <class Rule>
  static inline const kernel_set* const listed_at_start = &of<Rule>();
};

// What a reducer's `callable` points to on a GPU. Its `kernel` is the CPU's, for data that is staged through the host.
template <class V>
struct device_reducer {
  const kernel_set<V>& kernels;
  std::size_t size, partial_size;  // of an element
  bool divides;

  static const device_reducer& of(const reducer& fold) { return *static_cast<const device_reducer*>(fold.callable); }

  // The device's form of `reducer::kernel`, for at most `fold_args::max_sources` sources and no mirror.
  void fold(const fold_task& task, typename V::stream stream) const {
    const auto head_of = [](const void* p) { return (0 - reinterpret_cast<std::uintptr_t>(p)) % sizeof(pack); };
    const bool widens = partial_size != size;
    fold_args o{};
    o.out = task.out;
    o.divisor = divides && !task.partial ? task.ranks : 0;
    o.partial = widens && task.partial;
    bool aligned = !o.partial && head_of(o.out) % size == 0 && task.sources.size() <= fold_args::max_aligned_sources;
    for (const operand& source : task.sources) {
      o.partial_sources |= std::uint64_t{widens && source.partial} << o.count;
      aligned &= head_of(source.data) == head_of(o.out) && o.partial_sources == 0;
      o.sources.at[o.count++] = source.data;
    }
    const auto up_to = [&](std::size_t end, void (*kernel)(fold_args)) {
      constexpr unsigned threads = max_threads / 2;
      o.begin = std::exchange(o.end, end);
      const std::size_t blocks = std::min<std::size_t>(divide_up(o.end - o.begin, threads * sizeof(pack)), 1 << 22);
      if (blocks != 0) V::launch(kernel, static_cast<unsigned>(blocks), threads, stream, o);
    };
    const std::size_t bytes = task.count * size;
    if (const std::size_t head = head_of(o.out); aligned && bytes >= head + sizeof(pack)) {
      up_to(head, kernels.ragged_fold);
      up_to(bytes - ((bytes - head) % sizeof(pack)), kernels.fold);
    }
    up_to(bytes, kernels.ragged_fold);
  }
};

template <class V>
void launch_copies(std::span<const copy_args> all, unsigned threads, typename V::stream stream) {
  for (std::size_t first = 0; first < all.size(); first += copy_list::most) {
    copy_list list{};
    std::size_t longest = 0;
    for (const copy_args& c : all.subspan(first, std::min<std::size_t>(copy_list::most, all.size() - first))) {
      list.copies.at[list.count++] = c;
      longest = std::max(longest, c.bytes);
    }
    const std::size_t parts = std::min<std::size_t>(divide_up(longest, 32 << 10), 4096 / list.count);
    if (parts != 0) V::launch(batch_copy_kernel<V>, static_cast<unsigned>(parts) * list.count, threads, stream, list);
  }
}

}  // namespace rondo::detail::gpu
