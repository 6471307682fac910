#include "buffers.hpp"

#include <algorithm>
#include <climits>

#include "devices.hpp"

namespace rondo_mpi {
namespace {

MPI_Count size_of(MPI_Datatype type) {
  MPI_Count size = 0;
  check_mpi(PMPI_Type_size_x(type, &size));
  return size;
}

MPI_Count extent_of(MPI_Datatype type) {
  MPI_Count lower = 0;
  MPI_Count extent = 0;
  check_mpi(PMPI_Type_get_extent_x(type, &lower, &extent));
  return extent;
}

// The constructor that made a datatype, and the parent type if that was MPI_Type_contiguous or MPI_Type_dup.
struct type_envelope {
  explicit type_envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4  // where the older calls fail on a type that was made with large counts
    MPI_Count n = 0;
    check_mpi(PMPI_Type_get_envelope_c(type, &n, &n, &n, &n, &combiner));
#else
    int n = 0;
    check_mpi(PMPI_Type_get_envelope(type, &n, &n, &n, &combiner));
#endif
    if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP) return;
    int count = 0;
    MPI_Aint address = 0;
#if MPI_VERSION >= 4
    check_mpi(PMPI_Type_get_contents_c(type, 1, 1, 1, 1, &count, &address, &n, &parent));
#else
    check_mpi(PMPI_Type_get_contents(type, 1, 1, 1, &count, &address, &parent));
#endif
  }

  int combiner = MPI_COMBINER_NAMED;
  MPI_Datatype parent = MPI_DATATYPE_NULL;
};

// Having no gaps is not enough, since a type may visit its bytes in any order.
bool is_contiguous(MPI_Datatype type, bool must_free = false) {  // NOLINT(misc-no-recursion)
  const type_envelope envelope{type};
  if (envelope.combiner == MPI_COMBINER_NAMED) return size_of(type) == extent_of(type);
  const bool contiguous = envelope.parent != MPI_DATATYPE_NULL && is_contiguous(envelope.parent, true);
  const bool predefined = envelope.combiner == MPI_COMBINER_F90_REAL || envelope.combiner == MPI_COMBINER_F90_COMPLEX ||
                          envelope.combiner == MPI_COMBINER_F90_INTEGER;
  if (must_free && !predefined) check_mpi(PMPI_Type_free(&type));
  return contiguous;
}

// Has MPI pack or unpack, by a message from this rank to itself. A count is an `int`, so large buffers go in chunks.
void copy_by_message(const typed_buffer& user, std::byte* packed_bytes, bool loading, int tag) {
  const auto [world, me] = world_copy();
  const MPI_Count each = user.count == 0 ? 0 : size_of(user.type);
  if (each > INT_MAX) throw failure{"rondo: the MPI interposer cannot pack a datatype of 2 GiB or more"};
  for (MPI_Count done = 0; done < user.count && each != 0; done += INT_MAX / each) {
    const typed_buffer some = user.slice(done, std::min(user.count - done, INT_MAX / each));
    const typed_buffer flat{packed_bytes + (done * each), some.count * each, MPI_PACKED};
    const typed_buffer& from = loading ? some : flat;
    const typed_buffer& to = loading ? flat : some;
    check_mpi(PMPI_Sendrecv(from.first, static_cast<int>(from.count), from.type, me, tag, const_cast<void*>(to.first),
                            static_cast<int>(to.count), to.type, me, tag, world, MPI_STATUS_IGNORE));
  }
}

}  // namespace

std::uint64_t typed_buffer::bytes() const { return count == 0 ? 0 : static_cast<std::uint64_t>(count * size_of(type)); }

// The address is computed as an integer, since `first` may be MPI_BOTTOM, a null pointer.
typed_buffer typed_buffer::slice(MPI_Count from, MPI_Count length) const {
  const auto address =
      reinterpret_cast<std::intptr_t>(first) + (from == 0 || type == MPI_DATATYPE_NULL ? 0 : from * extent_of(type));
  return {reinterpret_cast<const void*>(address), length, type};  // NOLINT(performance-no-int-to-ptr)
}

packed_buffer::packed_buffer(const attached_comm& comm, std::span<const typed_buffer> buffers, copying when)
    : tag_{comm.tag}, buffers_{buffers} {
  for (const typed_buffer& each : buffers) {
    const std::uint64_t length = each.bytes();
    if (length == 0) continue;
    if (bytes_ == 0) data_ = static_cast<std::byte*>(const_cast<void*>(each.first));
    contiguous_ = contiguous_ && each.first == data_ + bytes_ && is_contiguous(each.type);
    bytes_ += length;
  }
  if (bytes_ == 0) return;
  contiguous_ = contiguous_ && !on_device(data_);
  copied_ = !contiguous_ || when == copying::always;
  if (!copied_) return;
  if (bytes_ > small_copy_.size())
    large_copy_ = std::make_unique_for_overwrite<std::byte[]>(bytes_);  // NOLINT(modernize-avoid-c-arrays)
  data_ = large_copy_ ? large_copy_.get() : small_copy_.data();
}

std::byte* packed_buffer::convert(std::span<const typed_buffer> some, std::uint64_t offset, bool loading) const {
  std::byte* const first = data_ + offset;
  for (std::byte* next = first; const typed_buffer& each : copied_ ? some : std::span<const typed_buffer>{}) {
    const std::uint64_t length = each.bytes();
    if (!contiguous_) {
      copy_by_message(each, next, loading, tag_);
    } else if (loading) {
      std::copy_n(static_cast<const std::byte*>(each.first), length, next);
    } else {
      std::copy_n(next, length, static_cast<std::byte*>(const_cast<void*>(each.first)));
    }
    next += length;
  }
  return first;
}

}  // namespace rondo_mpi
