// The memory of rondo::allocator, as C's allocation functions give it.
#include <malloc.h>

#include <algorithm>
#include <cstring>
#include <rondo/api.hpp>

#include "rondo.h"

void* rondo_malloc(uint64_t bytes) { return rondo::shared_malloc(bytes); }

void* rondo_calloc(uint64_t count, uint64_t element_size) {
  uint64_t bytes = 0;
  return __builtin_mul_overflow(count, element_size, &bytes) ? nullptr : rondo::shared_calloc(bytes);
}

void* rondo_realloc(void* memory, uint64_t bytes) {
  if (memory == nullptr) return rondo::shared_malloc(bytes);
  const uint64_t shared = rondo::shared_size(memory);
  const uint64_t had = shared != 0 ? shared : ::malloc_usable_size(memory);
  if (bytes <= had && bytes >= had / 2) return memory;
  void* const moved = rondo::shared_malloc(bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, memory, std::min(had, bytes));
  rondo::shared_free(memory);
  return moved;
}

void rondo_free(void* memory) { rondo::shared_free(memory); }

uint64_t rondo_shared_size(const void* memory) { return rondo::shared_size(memory); }
