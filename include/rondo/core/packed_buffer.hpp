// The contiguous copy through which a call reads or writes a strided buffer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <rondo/core/strided.hpp>
#include <utility>

namespace rondo::detail {

// A buffer's elements as runs of adjacent ones, in three nested loops.
struct stride_layout {
  // Inner axes whose elements are adjacent become the run. A count that overflows saturates, and is then refused.
  stride_layout(const std::array<axis, 3>& given, std::size_t bytes_each) : axes{given}, element_size{bytes_each} {
    for (const axis& each : axes)
      if (__builtin_mul_overflow(count, each.count, &count)) count = UINT64_MAX;
    for (axis* const each : {&axes[2], &axes[1], axes.data()}) {
      if (each->count != 1 && std::cmp_not_equal(each->stride, run)) break;
      run *= each->count;
      each->count = 1;
    }
  }

  [[nodiscard]] bool needs_packing() const { return count > run && count <= PTRDIFF_MAX / element_size; }

  std::array<axis, 3> axes;
  std::size_t element_size;
  std::uint64_t count = 1, run = 1;  // of elements
};

class packed_buffer : public std::enable_shared_from_this<packed_buffer> {
 public:
  packed_buffer(const void* first, const stride_layout& layout)
      : first_{static_cast<std::byte*>(const_cast<void*>(first))},
        layout_{layout},
        copy_{std::make_unique_for_overwrite<std::byte[]>(bytes())} {}  // NOLINT(*-avoid-c-arrays)

  [[nodiscard]] const std::byte* data() const { return copy_.get(); }
  [[nodiscard]] std::size_t bytes() const { return layout_.count * layout_.element_size; }

  void pack() const { move_runs<true>(bytes()); }
  void unpack(std::size_t length) const { move_runs<false>(length); }

 private:
  // A copy of a constant length is a single instruction, and most runs are one number.
  template <bool Packs>
  void move_runs(std::size_t length) const {
    const auto move = [](std::byte* packed, std::byte* spread, std::size_t size) {
      std::memcpy(Packs ? packed : spread, Packs ? spread : packed, size);
    };
    const std::size_t run_bytes = layout_.run * layout_.element_size;
    const auto offset = [&](std::size_t which, std::uint64_t index) {
      return static_cast<std::ptrdiff_t>(index * layout_.element_size) * layout_.axes[which].stride;
    };
    std::size_t done = 0;
    for (std::uint64_t i = 0; i < layout_.axes[0].count; ++i)
      for (std::uint64_t j = 0; j < layout_.axes[1].count; ++j)
        for (std::uint64_t k = 0; k < layout_.axes[2].count && done < length; ++k) {
          std::byte* const spread = first_ + (offset(0, i) + offset(1, j) + offset(2, k));
          const std::size_t size = std::min(run_bytes, length - done);
          if (size == 8) {
            move(&copy_[done], spread, 8);
          } else if (size == 4) {
            move(&copy_[done], spread, 4);
          } else {
            move(&copy_[done], spread, size);
          }
          done += size;
        }
  }

  std::byte* first_;
  stride_layout layout_;
  std::unique_ptr<std::byte[]> copy_;  // NOLINT(*-avoid-c-arrays): left uninitialised
};

// For a call that runs after its arguments have gone.
inline std::shared_ptr<const packed_buffer> retain(const packed_buffer* buffer) {
  return buffer != nullptr ? buffer->shared_from_this() : nullptr;
}

}  // namespace rondo::detail
