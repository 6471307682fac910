// The GPU of the C interface, whose vendor is known only at run time.
#pragma once

#include <optional>
#include <rondo/gpu_module.hpp>
#include <string_view>

#include "rondo.h"

namespace rondo_c {

// Loads that vendor's module, if it is the first. A process uses one vendor.
void use_vendor(rondo_gpu vendor);

struct named_gpu {
  rondo_gpu vendor;
  std::optional<int> device;
};

// From "cuda", "hip:1" or the like.
named_gpu parse_gpu(std::string_view text);

}  // namespace rondo_c
