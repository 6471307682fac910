// libfabric's exported functions, loaded when a job first selects it. The rest of its interface is inline code.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <rondo/os/shared_library.hpp>
#include <rondo/os/signal_guard.hpp>
#include <rondo/transport/fabric/startup/memory_hooks.hpp>
#include <string_view>

namespace rondo::detail::ofi {

class library {
  os::library file_{libfabric_file};

 public:
  static const library& get() {
    const os::signal_guard guard;
    static const library loaded;
    keep_libfabric_from_patching();
    return loaded;
  }

  [[nodiscard]] const char* cause(long result) const { return fi_strerror(static_cast<int>(-result)); }

  void check(long result, std::string_view action, std::string_view advice = "") const {
    if (result < 0) fail(errc::transport, "libfabric cannot ", action, ": ", cause(result), advice);
  }

  RONDO_LOADED(fi_version);
  RONDO_LOADED(fi_strerror);
  RONDO_LOADED(fi_getinfo);
  RONDO_LOADED(fi_dupinfo);
  RONDO_LOADED(fi_freeinfo);
  RONDO_LOADED(fi_fabric);
};

struct closer {
  void operator()(auto* object) const { fi_close(&object->fid); }  // nothing can be done if it fails
};

template <class Object>
using owned = std::unique_ptr<Object, closer>;

// Creates a libfabric object, or throws. `make` is passed the output pointer, and returns libfabric's result code.
template <class Object>
owned<Object> open(const library& fi, std::string_view action, auto make, std::string_view advice = "") {
  Object* object = nullptr;
  fi.check(make(&object), action, advice);
  return owned<Object>{object};
}

using info_list = std::unique_ptr<fi_info, void (*)(fi_info*)>;

}  // namespace rondo::detail::ofi
