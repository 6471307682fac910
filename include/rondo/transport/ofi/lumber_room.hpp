// Where libfabric's objects wait to be closed, when ranks that are threads of one process use a shared-memory provider.
//
// Such a rank writes straight into its peer's mapping, which closing the peer's endpoint takes away. An endpoint that
// is never polled again touches nothing, so it waits here until the last of those ranks has gone.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace rondo::detail::ofi {

class lumber_room {
 public:
  [[gnu::cold]] static std::shared_ptr<lumber_room> get() {
    const std::scoped_lock guard{lock};
    static std::weak_ptr<lumber_room> current;
    std::shared_ptr<lumber_room> room = current.lock();
    if (!room) current = room = std::make_shared<lumber_room>();
    return room;
  }

  lumber_room() = default;
  lumber_room(const lumber_room&) = delete;
  lumber_room& operator=(const lumber_room&) = delete;
  ~lumber_room() {
    for (std::shared_ptr<void>& oldest : objects_) oldest.reset();
  }

  // Empties the owners.
  void store(auto&... owners) {
    const std::scoped_lock guard{lock};
    (objects_.emplace_back(std::move(owners)), ...);
  }

 private:
  static inline std::mutex lock;
  std::vector<std::shared_ptr<void>> objects_;
};

}  // namespace rondo::detail::ofi
