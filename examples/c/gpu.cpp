// Loading a GPU module, and the views through which calls take GPU memory.
#include "gpu.hpp"

#include <dlfcn.h>

#include <atomic>
#include <charconv>
#include <filesystem>
#include <mutex>
#include <rondo/config/environment.hpp>
#include <rondo/core/version.hpp>
#include <rondo/os/shared_library.hpp>

#include "communicator.hpp"
#include "gpu_module.hpp"

namespace rondo_c {
namespace {

using rondo::errc;
using rondo::detail::fail;

std::mutex loading;
rondo_gpu loaded_vendor = RONDO_LOADED_GPU;  // guarded by `loading`
std::atomic<const gpu_module*> loaded = nullptr;

const char* name_of(rondo_gpu vendor) { return vendor == RONDO_CUDA ? "cuda" : "hip"; }

std::filesystem::path own_file() {
  Dl_info own{};
  ::dladdr(&loaded, &own);
  std::error_code ignored;
  return std::filesystem::absolute(own.dli_fname, ignored);
}

// The file that holds this code. It is looked up at once, since the program may change its directory.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only if memory has run out
const std::filesystem::path library_file = own_file();

std::string path_of(rondo_gpu vendor) {
  if (const std::optional<std::string> given = rondo::detail::read_variable("RONDO_GPU_MODULE")) return *given;
  return library_file.parent_path() / rondo::detail::text("librondo-", name_of(vendor), ".so");
}

rondo_gpu installed_vendor() {
  return !std::filesystem::exists(path_of(RONDO_CUDA)) && std::filesystem::exists(path_of(RONDO_HIP)) ? RONDO_HIP
                                                                                                      : RONDO_CUDA;
}

const gpu_module* load(rondo_gpu vendor) {
  const std::string path = path_of(vendor);
  const rondo::detail::os::library file{path.c_str()};
  if (!file)
    fail(errc::device, "buffers in GPU memory need rondo's ", name_of(vendor), " module: ", file.problem(),
         "\nBuild rondo with -DRONDO_GPU=", name_of(vendor), ", or name a module in RONDO_GPU_MODULE.");
  const gpu_module* module = nullptr;
  try {
    module = file.find<decltype(rondo_gpu_module)>("rondo_gpu_module")();
  } catch (const rondo::error&) {
    fail(errc::device, path, " is not a GPU module of rondo's");
  }
  if (module->wire_version != rondo::wire_version || module->version != rondo::version)
    fail(errc::device, path, " is from another release of rondo; build it from the same sources as this library");
  return module;
}

}  // namespace

const rondo::detail::gpu::runtime& runtime_for(rondo_gpu vendor) {
  if (vendor < RONDO_LOADED_GPU || vendor > RONDO_HIP) refuse("the vendor must be RONDO_CUDA or RONDO_HIP");
  const std::scoped_lock guard{loading};
  if (loaded == nullptr) {
    loaded = load(vendor == RONDO_LOADED_GPU ? installed_vendor() : vendor);
    loaded_vendor = std::string_view{loaded.load()->runtime.name()} == "hip" ? RONDO_HIP : RONDO_CUDA;
  }
  if (vendor != RONDO_LOADED_GPU && vendor != loaded_vendor)
    fail(errc::invalid_argument, "this process uses ", name_of(loaded_vendor), ", and cannot use ", name_of(vendor),
         " too");
  return loaded.load()->runtime;
}

named_gpu parse_gpu(std::string_view text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  const std::string vendor = rondo::detail::keyword(text.substr(0, colon));
  named_gpu gpu{vendor == "cuda" ? RONDO_CUDA : RONDO_HIP, {}};
  bool is_valid = vendor == "cuda" || vendor == "hip" || vendor == "rocm";
  if (colon != text.size()) {
    const std::string_view number = rondo::detail::trimmed(text.substr(colon + 1));
    const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), gpu.device.emplace());
    is_valid &= problem == std::errc{} && end == number.data() + number.size() && gpu.device >= 0;
  }
  if (!is_valid) refuse("the option gpu is \"" + std::string{text} + "\", and must read like cuda, cuda:0 or hip:1");
  return gpu;
}

}  // namespace rondo_c

template <>
rondo::detail::reducer rondo::detail::kernel_table<rondo_c::loaded_gpu>::find(datatype type, opcode op) {
  return rondo_c::loaded.load()->find_kernels(type, op);
}

using rondo::detail::communicator_access;

rondo_status rondo_on_gpu(rondo_communicator* communicator, rondo_gpu vendor, int device, rondo_communicator** view) {
  return rondo_c::create(view, [&] {
    const rondo::communicator& world = rondo_c::world_of(communicator);
    rondo::detail::entry::attach_gpu_late(communicator_access::impl(world), rondo_c::runtime_for(vendor),
                                          device == RONDO_CURRENT_DEVICE ? std::nullopt : std::optional{device});
    return new rondo_communicator{*communicator, std::nullopt};
  });
}

rondo_status rondo_on_stream(rondo_communicator* on_gpu, void* stream, rondo_communicator** view) {
  return rondo_c::create(view, [&] {
    if (!rondo_c::required(on_gpu, "the view")->on_gpu)
      rondo_c::refuse("rondo_on_stream takes a view from rondo_on_gpu");
    return new rondo_communicator{*on_gpu, stream};
  });
}

rondo_status rondo_synchronize(rondo_communicator* on_stream) {
  return rondo_c::guarded([&] {
    const std::optional<void*> stream = rondo_c::required(on_stream, "the view")->stream;
    if (!stream) rondo_c::refuse("rondo_synchronize takes a view from rondo_on_stream");
    rondo::detail::entry::synchronize(communicator_access::impl(on_stream->world), *stream);
  });
}
