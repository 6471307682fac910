#include "datatypes.hpp"

#include <bit>
#include <initializer_list>
#include <utility>
#include <vector>

namespace rondo_mpi {
namespace {

using native_type = rondo::dynamic::type;

auto& predefined = *new std::vector<std::pair<MPI_Datatype, type_info>>;  // never destroyed, like the session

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

type_info measure(MPI_Datatype type) {
  type_info info;
  MPI_Count lower = 0;
  check_mpi(PMPI_Type_size_x(type, &info.size));
  check_mpi(PMPI_Type_get_extent_x(type, &lower, &info.extent));
  info.contiguous = info.size == info.extent;
  return info;
}

// Having no gaps is not enough, since a type may visit its bytes in any order.
bool is_contiguous(MPI_Datatype type, bool must_free = false) {  // NOLINT(misc-no-recursion)
  const type_envelope envelope{type};
  if (envelope.combiner == MPI_COMBINER_NAMED || envelope.combiner == MPI_COMBINER_F90_REAL ||
      envelope.combiner == MPI_COMBINER_F90_COMPLEX || envelope.combiner == MPI_COMBINER_F90_INTEGER)
    return measure(type).contiguous;
  const bool contiguous = envelope.parent != MPI_DATATYPE_NULL && is_contiguous(envelope.parent, true);
  if (must_free) check_mpi(PMPI_Type_free(&type));
  return contiguous;
}

[[gnu::noinline]] type_info describe_derived(MPI_Datatype type) {
  type_info info = measure(type);
  info.contiguous = info.contiguous && is_contiguous(type);
  return info;
}

// rondo's types from `narrowest` to `widest` double in size. MPI is asked for the size, since that of Fortran's types
// depends on how MPI was built. Without Fortran, those are MPI_DATATYPE_NULL.
void add(type_group group, std::initializer_list<MPI_Datatype> types, native_type narrowest = native_type::opaque,
         native_type widest = native_type::opaque) {
  for (const MPI_Datatype& type : types) {
    if (type == MPI_DATATYPE_NULL) continue;
    type_info info = measure(type);
    info.group = group;
    for (auto each = static_cast<unsigned>(narrowest); each <= static_cast<unsigned>(widest); ++each)
      if (std::cmp_equal(rondo::dynamic::size_of(static_cast<native_type>(each)), info.size))
        info.native = static_cast<native_type>(each);
    predefined.emplace_back(type, info);
  }
}

}  // namespace

// The commonest come first.
void list_predefined_types() {
  using enum type_group;
  add(real, {MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION}, native_type::float32, native_type::float64);
  add(byte, {MPI_BYTE}, native_type::uint8, native_type::uint8);
  add(other, {MPI_CHAR, MPI_CHARACTER});
  add(c_integer,
      {MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT64_T, MPI_INT32_T, MPI_SHORT, MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INT16_T},
      native_type::int8, native_type::int64);
  add(other_integer, {MPI_INTEGER, MPI_INTEGER4, MPI_INTEGER8, MPI_AINT, MPI_OFFSET, MPI_COUNT}, native_type::int8,
      native_type::int64);
  add(c_integer,
      {MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT, MPI_UNSIGNED_CHAR, MPI_UINT8_T,
       MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T},
      native_type::uint8, native_type::uint64);
  add(real, {MPI_REAL, MPI_REAL4, MPI_REAL8}, native_type::float32, native_type::float64);
  add(complex,
      {MPI_DOUBLE_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_C_FLOAT_COMPLEX,
       MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16},
      native_type::complex64, native_type::complex128);
  add(logical, {MPI_LOGICAL, MPI_C_BOOL, MPI_CXX_BOOL});
  add(pair, {MPI_DOUBLE_INT, MPI_FLOAT_INT, MPI_2INT, MPI_LONG_INT, MPI_SHORT_INT, MPI_LONG_DOUBLE_INT, MPI_2REAL,
             MPI_2DOUBLE_PRECISION, MPI_2INTEGER});
  add(real, {MPI_LONG_DOUBLE});
}

type_info info_of(MPI_Datatype type) {
  for (const auto& [known, info] : predefined)
    if (known == type) return info;
  return describe_derived(type);
}

std::uint64_t bytes_of(MPI_Count count, MPI_Datatype type) {
  if (count <= 0 || type == MPI_DATATYPE_NULL) return 0;
  for (const auto& [known, info] : predefined)
    if (known == type) return static_cast<std::uint64_t>(count * info.size);
  MPI_Count size = 0;
  PMPI_Type_size_x(type, &size);
  return static_cast<std::uint64_t>(count * size);
}

bool is_dense(MPI_Datatype type) {
  const type_info info = measure(type);
  MPI_Count lower = 0;
  MPI_Count extent = 0;
  check_mpi(PMPI_Type_get_true_extent_x(type, &lower, &extent));
  return lower == 0 && extent == info.size && info.extent == info.size;
}

}  // namespace rondo_mpi
