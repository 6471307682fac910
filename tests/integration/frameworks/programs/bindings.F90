! Collectives through one of MPI's three Fortran bindings, which BINDING chooses: 77, 90 or 2008.
module with_mpi
#if BINDING == 2008
  use mpi_f08
#define HANDLE(kind) type(kind)
#else
#if BINDING == 90
  use mpi
#else
  include 'mpif.h'
#endif
#define HANDLE(kind) integer
#endif
contains
#if BINDING == 2008
  subroutine append(left_pointer, right_pointer, count, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr), value :: left_pointer, right_pointer
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(left_pointer, left, [count])
    call c_f_pointer(right_pointer, right, [count])
#else
  subroutine append(left, right, count, datatype)
    integer :: count, datatype, left(count), right(count)
#endif
    right = 10 * left + right
  end subroutine
end module

program bindings
  use with_mpi
  implicit none
  HANDLE(MPI_Op) :: op
  HANDLE(MPI_Request) :: request
  integer :: rank, error, digits(2), everyone(2)
  logical :: flags(2)
  double precision :: located(2)
  double precision, asynchronous :: total(2)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  flags = [rank == 0, .true.]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, error)
  located = [5d0 - rank, 1d0 * rank]
  call MPI_Allreduce(MPI_IN_PLACE, located, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, MPI_COMM_WORLD, error)
  digits = [rank + 1, rank + 3]
  call MPI_Op_create(append, .false., op, error)
  call MPI_Allreduce(MPI_IN_PLACE, digits, 2, MPI_INTEGER, op, MPI_COMM_WORLD, error)
  everyone(rank + 1) = 7 + rank
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, everyone, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  total = 1.5d0
  call MPI_Iallreduce(MPI_IN_PLACE, total, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  print '(a, 2l2, 7i3)', 'results', flags, nint(located), digits, everyone, nint(total(2))
  call MPI_Finalize(error)
end program
