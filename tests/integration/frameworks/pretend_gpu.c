// Stands in for CUDA's and AMD's runtimes. Device memory is what the program has set aside as such.
#include <stdint.h>

int is_pretended_device_memory(const void* pointer);

// NOLINTBEGIN(readability-non-const-parameter, performance-no-int-to-ptr, misc-use-internal-linkage)
int cuPointerGetAttribute(unsigned* value, int which, uintptr_t pointer) {
  if (which != 2 || !is_pretended_device_memory((const void*)pointer)) return 1;
  *value = 2;
  return 0;
}

int hsa_amd_pointer_info(const void* pointer, uint32_t* info) {
  info[1] = (uint32_t)is_pretended_device_memory(pointer);
  return 0;
}
// NOLINTEND(readability-non-const-parameter, performance-no-int-to-ptr, misc-use-internal-linkage)
