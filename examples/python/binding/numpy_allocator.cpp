// NumPy's data memory handlers (NEP 49). The struct and the function's slot are part of its stable C interface since
// 1.22, and are declared here so that the package builds without NumPy.
#include "numpy_allocator.hpp"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "arrays.hpp"

namespace rondo_python {
namespace {

struct memory_handler {
  std::array<char, 127> name;
  std::uint8_t version;
  void* context;
  void* (*allocate)(void* context, std::size_t bytes);
  void* (*allocate_zeros)(void* context, std::size_t count, std::size_t element_size);
  void* (*reallocate)(void* context, void* memory, std::size_t bytes);
  void (*release)(void* context, void* memory, std::size_t bytes);
};

constexpr memory_handler shared_handler{
    .name = {"rondo"},
    .version = 1,
    .context = nullptr,
    .allocate = [](void*, std::size_t bytes) { return rondo_malloc(bytes); },
    .allocate_zeros = [](void*, std::size_t count,
                         std::size_t element_size) { return rondo_calloc(count, element_size); },
    .reallocate = [](void*, void* memory, std::size_t bytes) { return rondo_realloc(memory, bytes); },
    .release = [](void*, void* memory, std::size_t) { rondo_free(memory); },
};

// PyDataMem_SetHandler, from the table of NumPy's C functions. It returns the handler that was in use.
nb::object set_handler(nb::handle handler) {
  constexpr std::size_t slot = 304;
  const nb::object table = nb::module_::import_("numpy").attr("empty").attr("__self__").attr("_ARRAY_API");
  void* const function = static_cast<void**>(nb::cast<nb::capsule>(table).data())[slot];
  nb::object previous = nb::steal(reinterpret_cast<PyObject* (*)(PyObject*)>(function)(handler.ptr()));
  if (!previous.is_valid()) throw nb::python_error{};
  return previous;
}

}  // namespace

void define_numpy_allocator(nb::module_& module) {
  module.attr("numpy_handler") = nb::capsule{&shared_handler, "mem_handler"};
  module.def("set_numpy_handler", set_handler);
  module.def("shared_size",
             [](std::uintptr_t address) { return rondo_shared_size(std::bit_cast<const void*>(address)); });
}

}  // namespace rondo_python
