// The vendor's runtime for the benchmarks and tests, which need streams and copies of their own, under either vendor.
#pragma once

#include <memory>
#include <rondo/gpu_api.hpp>
#include <type_traits>

namespace bench {

using vendor = rondo::detail::gpu::vendor_of<rondo::device::gpu>;

struct vendor_deleter {
  void operator()(auto handle) const { vendor::destroy(handle); }
};

using owned_stream = std::unique_ptr<std::remove_pointer_t<vendor::stream>, vendor_deleter>;
using owned_event = std::unique_ptr<std::remove_pointer_t<vendor::event>, vendor_deleter>;

}  // namespace bench
