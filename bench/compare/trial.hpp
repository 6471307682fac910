// One collective at one size: its buffers, its call and its check. Always float and sum.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace compare {

// Its name is the collective's, perhaps with some of these after colons:
//   fresh      the caller rewrites the input and reads the output between calls
//   apart      an allreduce out of place, as all but broadcast are anyway
//   odd        three more elements, which start one element into their allocation
//   allocated  from the library's collective allocator, or MPI_Alloc_mem
//   allocator  from its local allocator, or MPI_Alloc_mem
template <class Library>
class trial {
 public:
  trial(Library& ranks, const std::string& name, std::size_t bytes)
      : ranks_{ranks}, name_{name}, collective_{name.substr(0, name.find(':'))}, fresh_{has(":fresh")} {
    const auto n = static_cast<std::size_t>(ranks.size());
    const std::size_t odd = has(":odd") ? 1 : 0;
    const std::size_t count = (bytes / sizeof(float)) + (3 * odd);
    const bool shares = is("reduce_scatter") || is("allgather") || is("alltoall");
    const bool in_place = (is("allreduce") && !has(":apart")) || is("broadcast");
    share_ = shares ? std::max<std::size_t>(count / n, 1) : count;
    in_ = obtain((shares && !is("allgather") ? share_ * n : share_) + odd).subspan(odd);
    out_ = in_place ? in_ : obtain(shares && !is("reduce_scatter") ? share_ * n : share_);
  }

  [[nodiscard]] bool fresh() const { return fresh_; }

  // Gives `use` a function of the call's number. The root rotates, so that one call cannot overlap the next.
  void with_call(auto use) {
    const int n = ranks_.size();
    if (is("barrier")) return use([&](int /*call*/) { ranks_.barrier(); });
    if (is("allreduce")) return use([&](int /*call*/) { ranks_.allreduce(in_, out_); });
    if (is("broadcast")) return use([&](int call) { ranks_.broadcast(in_, call % n); });
    if constexpr (requires { ranks_.alltoall(in_, out_); }) {
      if (is("reduce")) return use([&](int call) { ranks_.reduce(in_, out_, call % n); });
      if (is("reduce_scatter")) return use([&](int /*call*/) { ranks_.reduce_scatter(in_, out_); });
      if (is("allgather")) return use([&](int /*call*/) { ranks_.allgather(in_, out_); });
      if (is("alltoall")) return use([&](int /*call*/) { ranks_.alltoall(in_, out_); });
    }
    throw std::invalid_argument{"this library is not timed in  " + collective_};
  }

  void rewrite(int call) {
    if (!is("broadcast") || call % ranks_.size() == ranks_.rank()) std::ranges::fill(in_, static_cast<float>(call + 1));
  }

  // One element of each cache line.
  void read() {
    float total = 0;
    for (std::size_t i = 0; i < out_.size(); i += 16) total += out_[i];
    sink_ = total;
  }

  void require_right_results() {
    const auto n = static_cast<std::size_t>(ranks_.size());
    const auto me = static_cast<std::size_t>(ranks_.rank());
    const auto value = [](std::size_t i, std::size_t factor) { return static_cast<float>(((i % 1009) + 1) * factor); };
    for (std::size_t i = 0; i < in_.size(); ++i) in_[i] = value(i, me + 1);
    with_call([&](auto call) { call(ranks_.size() - 1); });
    if (is("barrier") || (is("reduce") && me != n - 1)) return;
    const bool gathers = is("allgather") || is("alltoall");
    const std::size_t first = is("reduce_scatter") || is("alltoall") ? me * share_ : 0;
    for (std::size_t part = 0; part < out_.size() / share_; ++part) {
      const std::size_t factor = gathers ? part + 1 : is("broadcast") ? n : n * (n + 1) / 2;
      for (std::size_t i = 0; i < share_; ++i)
        if (out_[(part * share_) + i] != value(first + i, factor))
          throw std::runtime_error{"a wrong result of " + collective_};
    }
  }

 private:
  [[nodiscard]] bool is(const char* name) const { return collective_ == name; }
  [[nodiscard]] bool has(const char* option) const { return name_.find(option) != std::string::npos; }

  std::span<float> obtain(std::size_t count) {
    const auto keep = [&]<class Buffer>(Buffer buffer) {
      const auto kept = std::make_shared<Buffer>(std::move(buffer));
      memory_.push_back(kept);
      return std::span<float>{*kept};
    };
    if constexpr (requires { ranks_.template allocate<float>(count); })
      if (has(":allocated")) return keep(ranks_.template allocate<float>(count));
    if constexpr (requires { Library::vector(count); })
      if (has(":allocator")) return keep(Library::vector(count));
    return keep(std::vector<float>(count));
  }

  Library& ranks_;
  std::string name_, collective_;
  bool fresh_;
  std::size_t share_;
  std::vector<std::shared_ptr<void>> memory_;
  std::span<float> in_, out_;
  volatile float sink_ = 0;
};

}  // namespace compare
