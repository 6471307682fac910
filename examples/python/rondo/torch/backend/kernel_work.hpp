// Calls on GPU tensors that run on rondo's kernels. They are ordered on a stream when they are made, as with NCCL.
#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "host_work.hpp"

namespace rondo_torch {

// The streams of one group's async calls. A send may wait for its receive, so the two do not share one.
class kernel_streams {
 public:
  enum class purpose : std::uint8_t { collectives, sends, receives };

  c10::Stream of(purpose use, c10::Device device) {
    const std::scoped_lock guard{lock_};
    std::optional<c10::Stream>& stream = streams_.at(static_cast<std::size_t>(use));
    if (!stream || stream->device() != device) stream = side_stream(device);
    return *stream;
  }

 private:
  std::mutex lock_;
  std::array<std::optional<c10::Stream>, 3> streams_;
};

struct gpu_stream {
  c10::Stream stream;
  rondo_gpu vendor;
  void* handle;  // the runtime's own
};

class kernel_work final : public work {
 public:
  kernel_work(work_parts&& parts, group_pointer owner) : work{std::move(parts)}, owner_{std::move(owner)} {}

  void launch(const gpu_stream& place, const tensor_list& inputs, const steps& what) {
    using view = std::unique_ptr<rondo_communicator, void (*)(rondo_communicator*)>;
    end_with([&] {
      if (place.stream != current_stream(place.stream.device()))
        follow_current_stream(place.stream, {inputs, outputs_});
      const c10::StreamGuard on_stream{place.stream};
      const shared_communicator world = owner_->gpu.get();
      const std::scoped_lock guard{owner_->gpu.starting};
      rondo_communicator* made = nullptr;
      check(library.on_gpu(world.get(), place.vendor, place.stream.device_index(), &made));
      const view gpu{made, library.destroy};
      check(library.on_stream(gpu.get(), place.handle, &made));
      const view ordered{made, library.destroy};
      channel to{ordered.get(), owner_->shape.rank, owner_->shape.size, call_.timeout, call_.site};
      to.run([&] { what(to, inputs, outputs_); });
      mark_ready_on(place.stream);
    });
  }

  // A call that fails holds its stream until the program has been told. Finding the failure here releases the stream,
  // so it is thrown at once.
  bool isCompleted() override {
    throw_if_group_failed();
    return work::isCompleted();
  }

  // With a timeout it waits on the host, as NCCL's does.
  bool wait(std::chrono::milliseconds timeout) override {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (timeout > kNoTimeout && !isCompleted()) {
      if (std::chrono::steady_clock::now() >= deadline) throw_not_ended(timeout);
      std::this_thread::sleep_for(std::chrono::microseconds{100});
    }
    throw_if_group_failed();
    return work::wait(kNoTimeout);
  }

 protected:
  void run_to_end() override {}

 private:
  void throw_if_group_failed() const try {
    const shared_communicator world = owner_->gpu.find();
    if (!world) return;
    const std::scoped_lock guard{owner_->gpu.starting};
    check(library.check(world.get()));
  } catch (const library_error& problem) {
    throw group_->explain(problem, call_);
  }

  const group_pointer owner_;
};

// A send or a receive on a stream. Its two ends must be of the same length.
struct kernel_message {
  at::Tensor tensor;
  bool sends;
  int peer, tag;
};

inline steps exchange_on_stream(std::vector<kernel_message> messages) {
  return [messages = std::move(messages)](channel& to, const tensor_list&, const tensor_list&) {
    tensor_list data;
    for (const kernel_message& each : messages) data.push_back(each.sends ? flat(each.tensor) : room_for(each.tensor));
    const auto add = [&] {
      for (std::size_t i = 0; i < data.size(); ++i) {
        const kernel_message& each = messages[i];
        to.call({.kind = each.sends ? rondo_c::call_kind::send : rondo_c::call_kind::recv,
                 .in = bytes_of(data[i]),
                 .out = bytes_of(data[i]),
                 .root = each.peer,
                 .from = each.peer,
                 .tag = each.tag});
      }
    };
    if (data.size() == 1) {
      add();
    } else {
      to.batch(add);
    }
    for (std::size_t i = 0; i < data.size(); ++i)
      if (!messages[i].sends) store(messages[i].tensor, data[i]);
  };
}

}  // namespace rondo_torch
