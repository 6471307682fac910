#include "devices.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rondo_mpi {

// The GPU runtimes that the process has loaded. A query does not initialize its runtime, and fails before that.
struct gpu_runtimes {
  unsigned long long loads = 0;  // how many libraries the process had ever loaded when these were looked for
  int (*cuda_attribute)(void* value, int which, std::uintptr_t pointer) = nullptr;
  int (*hsa_info)(const void* pointer, void* info, void* allocate, void* agent_count, void* agents) = nullptr;
  bool level_zero = false;  // Intel's runtime, which cannot be asked without the program's context
};

namespace {

unsigned long long count_loads() {
  unsigned long long loads = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t /*size*/, void* result) {
        *static_cast<unsigned long long*>(result) = first->dlpi_adds;
        return 1;
      },
      &loads);
  return loads;
}

// The library stays open, so that the function stays valid.
template <class Function>
void find_symbol(Function*& function, const std::string& path, const char* name) {
  if (void* const library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    function = reinterpret_cast<Function*>(::dlsym(library, name));
}

[[gnu::cold]] gpu_runtimes find_runtimes(unsigned long long loads) {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* each, std::size_t /*size*/, void* all) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(each->dlpi_name);
        return 0;
      },
      &paths);
  gpu_runtimes found{.loads = loads};
  for (const std::string& path : paths) {
    const std::string_view file = std::string_view{path}.substr(path.rfind('/') + 1);
    if (file.starts_with("libcuda.so")) find_symbol(found.cuda_attribute, path, "cuPointerGetAttribute");
    if (file.starts_with("libhsa-runtime64")) find_symbol(found.hsa_info, path, "hsa_amd_pointer_info");
    found.level_zero |= file.starts_with("libze_intel_gpu");
  }
  return found;
}

}  // namespace

device_query::device_query() {
  thread_local gpu_runtimes known;
  if (const unsigned long long loads = count_loads(); loads != known.loads) known = find_runtimes(loads);
  known_ = &known;
}

bool device_query::holds(const void* pointer) const {
  const gpu_runtimes& known = *known_;
  constexpr int memory_type = 2;  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
  constexpr unsigned host = 1;    // CU_MEMORYTYPE_HOST
  unsigned type = host;
  if (known.cuda_attribute != nullptr &&
      known.cuda_attribute(&type, memory_type, reinterpret_cast<std::uintptr_t>(pointer)) == 0 && type != host)
    return true;

  // The head of hsa_amd_pointer_info_t, which says how long it is. Type 0 is memory that the runtime does not know.
  struct {
    std::uint32_t size = 32, type = 0;
    std::uint64_t agent_address = 0, host_address = 0, bytes = 0;
  } info;
  if (known.hsa_info != nullptr && known.hsa_info(pointer, &info, nullptr, nullptr, nullptr) == 0 && info.type != 0)
    return true;
  return known.level_zero;
}

}  // namespace rondo_mpi
