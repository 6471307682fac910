#include "cuda_array.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <vector>

#include "arrays.hpp"

namespace rondo_python {
namespace {

template <class Value>
Value field(const nb::dict& all, const char* key) {
  Value value{};
  if (!nb::try_cast(all.contains(key) ? all[key] : nb::none(), value))
    throw argument_error{std::string{"has a __cuda_array_interface__ with a bad "} + key};
  return value;
}

// NumPy reads the type's name, and then says through an empty array of that type what it is.
bool describe_type(array& element, const std::string& typestr) try {
  return element.hold_buffer(nb::module_::import_("numpy").attr("empty")(0, typestr));
} catch (const nb::python_error&) {
  return false;
}

}  // namespace

std::optional<cuda_array> read_cuda_array(nb::handle object) {
  nb::dict all;
  if (!nb::try_cast(nb::getattr(object, "__cuda_array_interface__", nb::none()), all)) return std::nullopt;
  if (all.contains("mask") && !all["mask"].is_none()) throw argument_error{"has a mask"};
  array element;
  if (!describe_type(element, field<std::string>(all, "typestr")))
    throw argument_error{"has a __cuda_array_interface__ with a bad typestr"};
  const auto [address, read_only] = field<std::pair<std::uintptr_t, bool>>(all, "data");
  const auto shape = field<std::vector<std::uint64_t>>(all, "shape");
  const auto strides = field<std::optional<std::vector<std::int64_t>>>(all, "strides");

  rondo_c::buffer memory = element.memory;
  memory.data = std::bit_cast<const void*>(address);
  memory.count = 1;
  for (const std::uint64_t length : shape)
    if (__builtin_mul_overflow(memory.count, length, &memory.count)) throw argument_error{"has too many elements"};
  array_order order = c_order;
  if (strides && memory.count != 0) {
    if (strides->size() != shape.size()) throw argument_error{not_contiguous};
    const std::vector<std::int64_t>& steps = *strides;
    order = contiguous(order_of(
        shape.size(), [&](std::size_t axis) { return shape[axis]; }, [&](std::size_t axis) { return steps[axis]; },
        memory.element_size));
  }
  return cuda_array{memory, order, !read_only, element.boolean, field<std::optional<std::uintptr_t>>(all, "stream")};
}

}  // namespace rondo_python
