// The communicators, queue and dispatcher of one set of members. A back end replaces them all in `reconfigure`.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "dispatcher.hpp"

namespace rondo_torch {

class membership {
 public:
  // `owner` is a rondo.torch._groups.Group, which has made the communicators. It needs the GIL.
  explicit membership(const py::object& owner)
      : is_connected{!owner.attr("communicator").is_none()},
        shared{make_group(owner)},
        calls{shared, owner.attr("backend_name").cast<std::string>(), owner.attr("timeout").cast<double>(),
              stream_finder(owner)} {}

  // The program has given up its pending calls, so a failure that nothing waited for no longer sets the exit status.
  void give_up_calls() { reports_unseen_ = false; }

  void abort(const char* reason) {
    give_up_calls();
    shared->host->abort(reason);
    shared->gpu.abort(reason);
  }

  // The pending calls may still take so long. Then `destroy` gets the GIL, and must destroy the communicators. That
  // fails the calls that are left, which ends the threads' work.
  void end(executor::clock::duration for_collectives, executor::clock::duration for_sends,
           const std::function<void()>& destroy) {
    if (has_ended_.exchange(true) || shared->queue->is_inherited()) return;
    const released_gil released;
    if (!shared->queue->drain(executor::clock::now() + for_collectives)) {
      shared->host->abort("it left while its calls were pending");
      shared->queue->drain();
    }
    const auto deadline = executor::clock::now() + for_sends;
    while (shared->pending_sends != 0 && executor::clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds{200});
    if (const std::optional<call_info> unseen = shared->info->unseen_failure(); unseen && reports_unseen_)
      library.leave_unhandled(shared->host->find().get(), unseen->to_string().c_str());
    shared->host->take();
    shared->gpu.take();
    {
      const py::gil_scoped_acquire gil;
      destroy();
    }
    shared->queue->stop();
  }

  const bool is_connected;  // false while the group waits for `reconfigure`
  const group_pointer shared;
  dispatcher calls;
  std::once_flag described;

 private:
  static group_pointer make_group(const py::object& owner) {
    const auto share = [&](const char* which) {
      const py::object capsule = owner.attr("share")(owner.attr(which));
      if (capsule.is_none()) return shared_communicator{};
      return *capsule.cast<py::capsule>().get_pointer<shared_communicator>();
    };
    auto info = std::make_shared<group_info>(owner.attr("global_ranks").cast<std::vector<int>>(),
                                             owner.attr("name").cast<std::string>());
    const group_shape shape{owner.attr("rank").cast<int>(), static_cast<int>(info->global_ranks.size())};
    return std::make_shared<group>(shape, std::move(info), share("communicator"), share("gpu_communicator"));
  }

  // Only Python gives a stream's handle without the vendor's headers.
  static std::function<gpu_stream(c10::Stream)> stream_finder(py::handle owner) {
    if (owner.attr("gpu_communicator").is_none()) return {};
    return [owner](c10::Stream stream) {
      const py::gil_scoped_acquire gil;
      const auto [vendor, handle] =
          owner.attr("find_stream")(stream.id(), stream.device_index(), static_cast<int>(stream.device_type()))
              .cast<std::pair<rondo_gpu, std::uintptr_t>>();
      return gpu_stream{stream, vendor, std::bit_cast<void*>(handle)};
    };
  }

  std::atomic<bool> has_ended_ = false, reports_unseen_ = true;
};

}  // namespace rondo_torch
