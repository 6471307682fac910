// An executor's work on a GPU, for a transport that takes its memory. It calls the vendor, so only blocking calls use
// it.
#pragma once

#include <array>
#include <rondo/device/gpu/kernels.hpp>
#include <rondo/device/gpu/memory_pool.hpp>
#include <rondo/engine/net/exec_backend.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <vector>

namespace rondo::detail::gpu {

template <class V>
class device_workshop final : public exec_backend {
 public:
  // Messages shorter than `least_bytes` pass through the host.
  device_workshop(transport::residence where, std::uint64_t least_bytes, typename V::stream stream)
      : where_{where}, least_bytes_{least_bytes}, stream_{stream} {}

  os::mapping allocate_scratch(std::size_t bytes) override {
    return memory_pool<V>::get().obtain(memory_kind::ordinary, bytes, false);
  }

  // A kernel takes 64 sources, and each 64 in a row make a subtree of the canonical order.
  void fold(const reducer& op, const fold_task& task) override {
    constexpr std::size_t most = fold_args::max_sources;
    const device_reducer<V>& kernel = device_reducer<V>::of(op);
    std::vector<operand> sources{task.sources.begin(), task.sources.end()};
    const std::size_t each = round_up(task.count * op.partial_size, sizeof(pack));
    if (const std::size_t bytes = sources.size() > most ? each * sources.size() / 16 : 0; bytes > spare_bytes_) {
      V::finish(stream_);
      spare_ = allocate_scratch(spare_bytes_ = std::bit_ceil(bytes));
    }
    for (std::byte* next = spare_.get(); sources.size() > most;) {
      std::vector<operand> subtrees;
      for (std::size_t first = 0; first < sources.size(); first += most, next += each) {
        const auto some = std::span{sources}.subspan(first, std::min(most, sources.size() - first));
        kernel.fold({.sources = some, .out = next, .count = task.count, .partial = true}, stream_);
        subtrees.push_back({next, true});
      }
      sources = std::move(subtrees);
    }
    fold_task last = task;
    last.sources = sources;
    kernel.fold(last, stream_);
  }

  void copy(const copy_args& what) override {
    if (what.bytes != 0) V::copy(what.to, what.from, what.bytes, stream_);
  }

  void before_round(std::size_t lane, std::span<transport::transfer> round, std::size_t receives) override {
    detour& via = detours_[lane];
    V::finish(stream_);
    std::size_t bytes = 0;
    for (const transport::transfer& item : round) bytes += item.label.bytes < least_bytes_ ? item.label.bytes : 0;
    via.room.resize(std::max(via.room.size(), bytes));
    via.inward.clear();
    std::byte* next = via.room.data();
    for (std::size_t i = 0; transport::transfer & item : round) {
      const bool inward = i++ < receives;
      if (item.label.bytes >= least_bytes_) {
        item.where = where_;
        continue;
      }
      inward ? via.inward.push_back({item.data, next, item.label.bytes}) : copy({next, item.data, item.label.bytes});
      item.data = std::exchange(next, next + item.label.bytes);
    }
    if (bytes != 0) V::finish(stream_);
  }

  void after_round(std::size_t lane) override {
    for (const copy_args& c : detours_[lane].inward) copy(c);
  }

 private:
  struct detour {
    std::vector<std::byte> room;
    std::vector<copy_args> inward;
  };

  transport::residence where_;
  std::uint64_t least_bytes_;
  typename V::stream stream_;
  std::array<detour, pipeline_depth> detours_;
  os::mapping spare_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace rondo::detail::gpu
