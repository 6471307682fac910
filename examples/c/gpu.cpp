// Loading a GPU module, and the views through which calls take GPU memory.
#include "gpu.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "communicator.hpp"

namespace rondo_c {
namespace {

const char* name_of(rondo_gpu vendor) { return vendor == RONDO_CUDA ? "cuda" : "hip"; }

std::filesystem::path own_file() {
  Dl_info own{};
  ::dladdr(reinterpret_cast<const void*>(&name_of), &own);
  std::error_code ignored;
  return std::filesystem::absolute(own.dli_fname, ignored);
}

// The file that holds this code. It is looked up at once, since the program may change its directory.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only if memory has run out
const std::filesystem::path library_file = own_file();

std::string path_of(rondo_gpu vendor) {
  const char* const given = std::getenv("RONDO_GPU_MODULE");
  if (given != nullptr && *given != '\0') return given;
  return library_file.parent_path() / (std::string{"librondo-"} + name_of(vendor) + ".so");
}

rondo_gpu installed_vendor() {
  return !std::filesystem::exists(path_of(RONDO_CUDA)) && std::filesystem::exists(path_of(RONDO_HIP)) ? RONDO_HIP
                                                                                                      : RONDO_CUDA;
}

const rondo::gpu_module& load(rondo_gpu vendor) try {
  return rondo::gpu_module::load(path_of(vendor));
} catch (const rondo::error& problem) {
  throw rondo::error{problem.code(), std::string{problem.message()} + "\nBuild rondo with -DRONDO_GPU=" +
                                         name_of(vendor) + ", or name a module in RONDO_GPU_MODULE."};
}

}  // namespace

void use_vendor(rondo_gpu vendor) {
  if (vendor < RONDO_LOADED_GPU || vendor > RONDO_HIP) refuse("the vendor must be RONDO_CUDA or RONDO_HIP");
  const rondo::gpu_module* module = rondo::gpu_module::loaded();
  if (module == nullptr) module = &load(vendor == RONDO_LOADED_GPU ? installed_vendor() : vendor);
  const rondo_gpu in_use = std::string_view{module->vendor()} == "hip" ? RONDO_HIP : RONDO_CUDA;
  if (vendor != RONDO_LOADED_GPU && vendor != in_use)
    refuse(std::string{"this process uses "} + name_of(in_use) + ", and cannot use " + name_of(vendor) + " too");
}

named_gpu parse_gpu(std::string_view text) {
  std::string plain;
  for (const char letter : text)
    if (const auto code = static_cast<unsigned char>(letter); std::isspace(code) == 0)
      plain += static_cast<char>(std::tolower(code));
  const std::size_t colon = std::min(plain.find(':'), plain.size());
  const std::string vendor = plain.substr(0, colon);
  named_gpu gpu{vendor == "cuda" ? RONDO_CUDA : RONDO_HIP, {}};
  bool is_valid = vendor == "cuda" || vendor == "hip" || vendor == "rocm";
  if (colon != plain.size()) {
    const std::string_view number = std::string_view{plain}.substr(colon + 1);
    const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), gpu.device.emplace());
    is_valid &= problem == std::errc{} && end == number.data() + number.size() && gpu.device >= 0;
  }
  if (!is_valid) refuse("the option gpu is \"" + std::string{text} + "\", and must read like cuda, cuda:0 or hip:1");
  return gpu;
}

}  // namespace rondo_c

rondo_status rondo_on_gpu(rondo_communicator* communicator, rondo_gpu vendor, int device, rondo_communicator** view) {
  return rondo_c::create(view, [&] {
    const rondo::communicator& world = rondo_c::world_of(communicator);
    rondo_c::use_vendor(vendor);
    const rondo::gpu_view attached{world, device == RONDO_CURRENT_DEVICE ? std::nullopt : std::optional{device}};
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
    rondo::gpu_view{on_stream->world}.synchronize(*stream);
  });
}
