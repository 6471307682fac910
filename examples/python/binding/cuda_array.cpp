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
  bool contiguous = !strides || strides->size() == shape.size();
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (contiguous && strides && shape[axis] != 1)
      contiguous = std::cmp_equal((*strides)[axis], memory.count * memory.element_size);
    if (__builtin_mul_overflow(memory.count, shape[axis], &memory.count)) throw argument_error{"has too many elements"};
  }
  if (!contiguous && memory.count != 0) throw argument_error{not_contiguous};
  return cuda_array{memory, !read_only, element.boolean, field<std::optional<std::uintptr_t>>(all, "stream")};
}

}  // namespace rondo_python
