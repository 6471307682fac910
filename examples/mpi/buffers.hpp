// MPI's buffers as plain bytes in host memory. Ranks may describe the same data with different datatypes, or keep it on
// a GPU, and must still all take the same path. So each rank packs its own data, if need be by a message to itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/api.hpp>
#include <span>
#include <vector>

#include "datatypes.hpp"
#include "devices.hpp"

namespace rondo_mpi {

struct typed_buffer {
  typed_buffer() = default;

  // MPICH allows MPI_DATATYPE_NULL with a count of 0.
  typed_buffer(const void* start, MPI_Count elements, MPI_Datatype of_type)
      : first{start},
        count{elements},
        type{of_type},
        info{elements > 0 && of_type != MPI_DATATYPE_NULL && !in_place() ? info_of(of_type) : type_info{}} {}

  // An invalid buffer is left for MPI to report.
  [[nodiscard]] bool valid() const {
    const bool has_memory = first != nullptr || !info.contiguous || info.size == 0;  // MPI_BOTTOM is null
    return (count == 0 || (count > 0 && type != MPI_DATATYPE_NULL && has_memory)) && !in_place();
  }
  [[nodiscard]] bool in_place() const { return first == MPI_IN_PLACE; }
  [[nodiscard]] std::uint64_t bytes() const { return static_cast<std::uint64_t>(count * info.size); }

  // `length` elements, starting at the element `from`.
  [[nodiscard]] typed_buffer slice(MPI_Count from, MPI_Count length) const;

  const void* first = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type{};
  type_info info;

  // Set if these bytes are pairs such as MPI_DOUBLE_INT, whose padding may hold the program's other data.
  const type_info* padded_pairs = nullptr;
};

// MPI's counts, displacements and datatypes for one buffer for each rank.
class shares {
 public:
  // For arguments that are not significant on this rank.
  shares() = default;

  // The displacements are in elements of `type`.
  shares(int ranks, const void* first, const auto* counts, const auto* displacements, MPI_Datatype type)
      : ranks_{counts != nullptr && displacements != nullptr && first != MPI_IN_PLACE ? ranks : 0},
        unit_{first, 1, type},
        counts_{counts},
        displacements_{displacements},
        is_large_{sizeof *counts > sizeof(int)} {}

  // The displacements are in bytes.
  shares(int ranks, const void* first, const auto* counts, const auto* displacements, const MPI_Datatype* types)
      : shares{types != nullptr ? ranks : 0, first, counts, displacements, MPI_BYTE} {
    types_ = types;
  }

  // The bytes of the longest, or nothing if an argument is invalid or not significant.
  [[nodiscard]] std::optional<std::uint64_t> longest() const;

  // Returns `list`, which it has filled.
  std::span<const typed_buffer> into(std::vector<typed_buffer>& list) const;

 private:
  [[nodiscard]] MPI_Count count_of(int rank) const;
  [[nodiscard]] typed_buffer of(int rank) const;

  int ranks_ = 0;
  typed_buffer unit_;
  const void* counts_ = nullptr;
  const void* displacements_ = nullptr;
  bool is_large_ = false;  // they are MPI_Count and MPI_Aint, and not int
  const MPI_Datatype* types_ = nullptr;
};

// Whether rondo can use that memory as it is. There may be gaps between the buffers.
bool is_plain(std::span<const typed_buffer> buffers, const device_query& devices);

// Buffers as rondo takes them: the program's own memory if that is plain, and otherwise a copy of their bytes alone.
class staged_buffer {
 public:
  // `tag` is the communicator's. If the buffer is `lasting`, the program may free its datatypes meanwhile.
  void stage(std::span<const typed_buffer> buffers, bool copies, int tag, bool lasting);

  staged_buffer() = default;
  staged_buffer(const staged_buffer&) = delete;
  staged_buffer& operator=(const staged_buffer&) = delete;
  ~staged_buffer() { release(); }

  // Frees the copy, if there is one.
  void release() {
    if (copy_) free_copy();
  }

  [[nodiscard]] rondo::dynamic::span all() const { return {data_, bytes_, 1}; }
  [[nodiscard]] rondo::dynamic::span part(std::uint64_t offset, std::uint64_t length) const {
    return {data_ + offset, length, 1};
  }

  // These two are for one buffer for each rank. The first calls `action` with their counts, as rondo takes them.
  auto with_counts(auto action) const {
    return has_gaps_ ? action(rondo::displaced{lengths_, offsets_}) : action(lengths_);
  }
  [[nodiscard]] rondo::dynamic::span share(int rank) const {
    return part(offsets_[static_cast<std::size_t>(rank)], lengths_[static_cast<std::size_t>(rank)]);
  }

  // These copy from and to the program's buffers, if there is a copy.
  void load() const {
    if (copy_) convert_all(true);
  }
  void store() const {
    if (copy_) convert_all(false);
  }

 private:
  void locate_shares(std::span<const typed_buffer> buffers);
  void convert_all(bool loading) const;
  void free_copy();

  std::byte* data_ = nullptr;
  std::uint64_t bytes_ = 0;
  std::vector<std::uint64_t> lengths_, offsets_;
  bool has_gaps_ = false;  // or the shares are out of order

  std::unique_ptr<std::byte[]> copy_;  // NOLINT(modernize-avoid-c-arrays): it is not cleared
  std::vector<typed_buffer> copied_;
  int tag_ = 0;
  bool owns_types_ = false;
};

}  // namespace rondo_mpi
