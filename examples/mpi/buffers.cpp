#include "buffers.hpp"

#include <climits>

#include "session.hpp"

namespace rondo_mpi {
namespace {

// Addresses are computed as integers, since a buffer may begin at MPI_BOTTOM, a null pointer.
std::uintptr_t address_of(const typed_buffer& buffer) { return reinterpret_cast<std::uintptr_t>(buffer.first); }
std::byte* at_address(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Has MPI pack or unpack, by a message from this rank to itself. A count is an `int`, so large buffers go in chunks.
void copy_by_message(const typed_buffer& user, std::byte* packed_bytes, bool loading, int tag) {
  const MPI_Count each = user.info.size;
  if (each > INT_MAX) throw failure{"rondo: the MPI interposer cannot pack a datatype of 2 GiB or more"};
  for (MPI_Count done = 0; done < user.count && each != 0; done += INT_MAX / each) {
    const typed_buffer some = user.slice(done, std::min(user.count - done, INT_MAX / each));
    const typed_buffer flat{packed_bytes + (done * each), some.count * each, MPI_PACKED};
    const typed_buffer& from = loading ? some : flat;
    const typed_buffer& to = loading ? flat : some;
    const int me = this_session.rank;
    check_mpi(PMPI_Sendrecv(from.first, static_cast<int>(from.count), from.type, me, tag, const_cast<void*>(to.first),
                            static_cast<int>(to.count), to.type, me, tag, this_session.world_copy, MPI_STATUS_IGNORE));
  }
}

// A pair is a value, and then an aligned int.
void store_pairs(const std::byte* from, const typed_buffer& to) {
  const std::size_t value_bytes = static_cast<std::size_t>(to.padded_pairs->size) - sizeof(int);
  const std::size_t location = std::max(value_bytes, sizeof(int));
  std::byte* const first = at_address(address_of(to));
  for (std::size_t at = 0; at < to.bytes(); at += static_cast<std::size_t>(to.padded_pairs->extent)) {
    std::copy_n(from + at, value_bytes, first + at);
    std::copy_n(from + at + location, sizeof(int), first + at + location);
  }
}

}  // namespace

typed_buffer typed_buffer::slice(MPI_Count from, MPI_Count length) const {
  typed_buffer part = *this;
  part.first = at_address(address_of(*this) + static_cast<std::uintptr_t>(from * info.extent));
  part.count = length;
  return part;
}

MPI_Count shares::count_of(int rank) const {
  return is_large_ ? static_cast<const MPI_Count*>(counts_)[rank] : static_cast<const int*>(counts_)[rank];
}

typed_buffer shares::of(int rank) const {
  const MPI_Count count = count_of(rank);
  const MPI_Count displacement =
      is_large_ ? static_cast<const MPI_Aint*>(displacements_)[rank] : static_cast<const int*>(displacements_)[rank];
  const typed_buffer share = unit_.slice(displacement, count);
  return types_ != nullptr ? typed_buffer{share.first, count, types_[rank]} : share;
}

std::optional<std::uint64_t> shares::longest() const {
  if (ranks_ == 0) return std::nullopt;
  MPI_Count most = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    const MPI_Count count = count_of(rank);
    if (count == 0) continue;
    if (count < 0 || (types_ != nullptr ? types_[rank] : unit_.type) == MPI_DATATYPE_NULL) return std::nullopt;
    most = std::max(most, count * (types_ != nullptr ? info_of(types_[rank]) : unit_.info).size);
  }
  return static_cast<std::uint64_t>(most);
}

std::span<const typed_buffer> shares::into(std::vector<typed_buffer>& list) const {
  list.clear();
  for (int rank = 0; rank < ranks_; ++rank) list.push_back(of(rank));
  return list;
}

// The buffers of one argument lie in one allocation, so the first tells where all are.
bool is_plain(std::span<const typed_buffer> buffers, const device_query& devices) {
  const void* first = nullptr;
  for (const typed_buffer& each : buffers) {
    if (each.bytes() == 0) continue;
    if (!each.info.contiguous) return false;
    if (first == nullptr) first = each.first;
  }
  return first == nullptr || !devices.holds(first);
}

void staged_buffer::stage(std::span<const typed_buffer> buffers, bool copies, int tag, bool lasting) {
  release();
  if (!copies && buffers.size() == 1) {
    data_ = at_address(address_of(buffers[0]));
    bytes_ = buffers[0].bytes();
    return;
  }
  lengths_.clear();
  offsets_.clear();
  data_ = nullptr;
  bytes_ = 0;
  has_gaps_ = false;
  if (!copies) return locate_shares(buffers);
  for (const typed_buffer& each : buffers) {
    lengths_.push_back(each.bytes());
    offsets_.push_back(bytes_);
    bytes_ += each.bytes();
  }
  copy_ = std::make_unique_for_overwrite<std::byte[]>(bytes_);  // NOLINT(modernize-avoid-c-arrays)
  data_ = copy_.get();
  tag_ = tag;
  owns_types_ = lasting;
  for (typed_buffer each : buffers) {
    if (each.bytes() == 0) continue;
    if (lasting) check_mpi(PMPI_Type_dup(each.type, &each.type));
    copied_.push_back(each);
  }
}

void staged_buffer::locate_shares(std::span<const typed_buffer> buffers) {
  std::uintptr_t first = UINTPTR_MAX;
  std::uintptr_t end = 0;
  for (const typed_buffer& each : buffers) {
    if (each.bytes() == 0) continue;
    first = std::min(first, address_of(each));
    end = std::max<std::uintptr_t>(end, address_of(each) + each.bytes());
  }
  if (end != 0) {
    data_ = at_address(first);
    bytes_ = end - first;
  }
  for (std::uint64_t packed = 0; const typed_buffer& each : buffers) {
    lengths_.push_back(each.bytes());
    offsets_.push_back(each.bytes() != 0 ? address_of(each) - first : packed);
    has_gaps_ |= offsets_.back() != packed;
    packed += each.bytes();
  }
}

void staged_buffer::convert_all(bool loading) const {
  const device_query devices;
  for (std::byte* next = data_; const typed_buffer& each : copied_) {
    if (!is_plain({&each, 1}, devices)) {
      copy_by_message(each, next, loading, tag_);
    } else if (loading) {
      std::copy_n(at_address(address_of(each)), each.bytes(), next);
    } else if (each.padded_pairs != nullptr) {
      store_pairs(next, each);
    } else {
      std::copy_n(next, each.bytes(), at_address(address_of(each)));
    }
    next += each.bytes();
  }
}

void staged_buffer::free_copy() {
  for (typed_buffer& each : copied_)
    if (owns_types_) PMPI_Type_free(&each.type);
  copied_.clear();
  copy_.reset();
}

}  // namespace rondo_mpi
