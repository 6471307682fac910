// MPI's buffers as plain bytes in host memory. Ranks may describe the same data with different datatypes, or keep it on
// a GPU, and must still all take the same path. So each rank packs its own data, if need be by a message to itself.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "attached_comm.hpp"

namespace rondo_mpi {

struct typed_buffer {
  const void* first = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_BYTE;

  // An invalid buffer is left for MPI to report. MPICH allows MPI_DATATYPE_NULL with a count of 0.
  [[nodiscard]] bool valid() const { return (count == 0 || (count > 0 && type != MPI_DATATYPE_NULL)) && !in_place(); }
  [[nodiscard]] bool in_place() const { return first == MPI_IN_PLACE; }

  [[nodiscard]] std::uint64_t bytes() const;
  // `length` elements, starting at the element `from`.
  [[nodiscard]] typed_buffer slice(MPI_Count from, MPI_Count length) const;
};

enum class copying : std::uint8_t { if_needed, always };

// Buffers as one contiguous run of bytes. That is the program's own memory if it is already so, and otherwise a copy.
class packed_buffer {
 public:
  // `buffers` must outlive it.
  packed_buffer(const attached_comm& comm, std::span<const typed_buffer> buffers, copying when = copying::if_needed);
  packed_buffer(const attached_comm& comm, const typed_buffer& one, copying when = copying::if_needed)
      : packed_buffer{comm, std::span{&one, 1}, when} {}
  packed_buffer(const attached_comm& comm, const typed_buffer&& one, copying when = copying::if_needed) = delete;
  packed_buffer(const packed_buffer&) = delete;
  packed_buffer& operator=(const packed_buffer&) = delete;
  ~packed_buffer() = default;

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  // `load` packs the program's data and returns its address. `store` unpacks it into the program's buffers.
  std::byte* load() const { return convert(buffers_, 0, true); }  // NOLINT(modernize-use-nodiscard)
  void store() const { convert(buffers_, 0, false); }
  std::byte* load(const typed_buffer& some, std::uint64_t offset) const {  // NOLINT(modernize-use-nodiscard)
    return convert({&some, 1}, offset, true);
  }

 private:
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  std::byte* convert(std::span<const typed_buffer> some, std::uint64_t offset, bool loading) const;

  int tag_;
  std::span<const typed_buffer> buffers_;
  bool copied_ = false;
  bool contiguous_ = true;  // one run of bytes in host memory
  alignas(std::max_align_t) std::array<std::byte, 1024> small_copy_;
  std::unique_ptr<std::byte[]> large_copy_;  // NOLINT(modernize-avoid-c-arrays): it is not cleared
  std::byte* data_ = nullptr;
  std::uint64_t bytes_ = 0;
};

}  // namespace rondo_mpi
