// GPU calls for a language binding that must also start on a machine with no GPU. An ordinary compiler builds the
// binding, and it loads one vendor's kernels and runtime calls from a shared object when it first needs them.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <rondo/api.hpp>  // IWYU pragma: export
#include <rondo/device/gpu/runtime.hpp>
#include <rondo/os/shared_library.hpp>
#include <source_location>
#include <string>

namespace rondo {

// The device policy of the vendor whose module this process has loaded.
namespace device {
struct loaded_gpu {
  using stream = void*;
};
}  // namespace device

class gpu_module {
 public:
  // A module returns this from `extern "C" const rondo::gpu_module* rondo_gpu_module()`. It needs <rondo/gpu_api.hpp>.
  template <class Device>
  static const gpu_module* of() {
    static const std::string release{version};
    static const gpu_module module{release.c_str(), detail::gpu::runtime_of<Device>(),
                                   detail::kernel_table<Device>::find};
    return &module;
  }

  // A process keeps the first module that it loads, and any later call returns that one.
  static const gpu_module& load(const std::string& path) {
    if (const gpu_module* const first = loaded()) return *first;
    const gpu_module* const module = exported_by(path);
    if (module->wire_version_ != wire_version || module->release_ != version)
      detail::fail(errc::device, path, " is from another release of rondo; build it from the same sources as this one");
    const gpu_module* none = nullptr;
    loaded_.compare_exchange_strong(none, module);
    return *loaded();
  }

  // Null until `load` has succeeded.
  static const gpu_module* loaded() { return loaded_; }

  // The name of its runtime, in lower case.
  [[nodiscard]] const char* vendor() const { return runtime_.name(); }

 private:
  friend class gpu_view;
  template <class Device>
  friend const detail::gpu::runtime& detail::gpu::runtime_of();
  friend struct detail::kernel_table<device::loaded_gpu>;
  using kernel_finder = detail::reducer (*)(detail::datatype, detail::opcode);

  gpu_module(const char* release, const detail::gpu::runtime& runtime, kernel_finder find)
      : release_{release}, runtime_{runtime}, find_kernels_{find} {}

  static const gpu_module* exported_by(const std::string& path) {
    const detail::os::library file{path.c_str()};
    if (!file) detail::fail(errc::device, "cannot load a GPU module: ", file.problem());
    try {
      return file.find<const gpu_module*()>("rondo_gpu_module")();
    } catch (const error&) {
      detail::fail(errc::device, path, " is not a GPU module of rondo's");
    }
  }

  static const gpu_module& required() {
    if (loaded() == nullptr) detail::fail(errc::invalid_argument, "no GPU module has been loaded");
    return *loaded();
  }

  static inline std::atomic<const gpu_module*> loaded_ = nullptr;

  // The rest are C++ types of one release, so these two come first in every release.
  std::uint32_t wire_version_ = wire_version;
  const char* release_;

  const detail::gpu::runtime& runtime_;
  kernel_finder find_kernels_;
};

template <>
inline detail::reducer detail::kernel_table<device::loaded_gpu>::find(datatype type, opcode op) {
  return gpu_module::required().find_kernels_(type, op);
}

template <>
inline const detail::gpu::runtime& detail::gpu::runtime_of<device::loaded_gpu>() {
  return gpu_module::required().runtime_;
}

// Makes a host communicator's calls on the memory of a GPU. It refers to the communicator, and is cheap to make.
class gpu_view {
 public:
  // Local. A communicator keeps the first GPU that it is given, which by default is the thread's current one.
  explicit gpu_view(const communicator& world, std::optional<int> device = std::nullopt)
      : comm_{detail::communicator_access::impl(world)} {
    detail::entry::attach_gpu_late(comm_, gpu_module::required().runtime_, device);
  }

  // Joins with the GPU that `options.device` names. The transport is built during the join, so only then can a GPU
  // decide which adapter it uses.
  static communicator join(const job& which, const options& user_options) {
    const auto locate = [](const options& given) {
      return detail::entry::locate_gpu(gpu_module::required().runtime_, given.device);
    };
    communicator world = detail::communicator_access::join(which, user_options, {.locate = locate});
    const gpu_view attached{world, user_options.device};
    return world;
  }

  // The calls, with that timeout or else the communicator's.
  [[nodiscard]] timed_calls<device::loaded_gpu> within(std::optional<duration> timeout = std::nullopt) const {
    return {comm_, timeout ? detail::to_timeout(*timeout) : detail::entry::default_timeout(comm_)};
  }

  [[nodiscard]] shared_array<std::byte> allocate(std::size_t bytes,
                                                 std::source_location where = std::source_location::current()) const {
    const detail::call_header header{
        .kind = detail::collective::allocate, .type = detail::datatype_of<std::byte>, .element_size = 1};
    return detail::array_access::make<std::byte>(detail::entry::allocate(comm_, header, bytes, true, where), bytes);
  }

  void synchronize(void* stream) const { detail::entry::synchronize(comm_, stream); }

 private:
  detail::comm_impl& comm_;
};

}  // namespace rondo
