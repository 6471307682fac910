// How the core calls MPI. The names that the interposer takes over would lead back into it, so those go through `mpi`.
#pragma once

#include <string>

#include "functions.hpp"

namespace rondo_mpi {

#define RONDO_POINTER(name, parameters) decltype(&PMPI_##name) name;  // NOLINT(bugprone-macro-parentheses)
struct mpi_functions {
  RONDO_FUNCTIONS(RONDO_POINTER)
};
#undef RONDO_POINTER

inline mpi_functions mpi;

// What the interposer throws besides rondo::error: its own message, or the error code of an MPI call.
struct failure {
  std::string message;
  int code = MPI_SUCCESS;
};

inline void check_mpi(int code) {
  if (code != MPI_SUCCESS) throw failure{"an MPI call failed", code};
}

}  // namespace rondo_mpi
