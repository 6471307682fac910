# rondo_interposer(NAME MPI) builds libNAME.so for the MPI library of that target.
function(rondo_interposer name mpi)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(sources buffers.cpp devices.cpp wrappers.cpp attached_comm.cpp data_movement.cpp reductions.cpp report.cpp)
  list(TRANSFORM sources PREPEND ${here}/)
  add_library(${name} MODULE ${ARGN} ${sources})
  rondo_target_defaults(${name})
  rondo_embed_c_library(${name} ${here}/exports.map)
  target_link_libraries(${name} PRIVATE ${mpi})
  # A preloaded libstdc++ would stand in for a newer one that the program needs.
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_FOUND)
  rondo_interposer(rondo-mpi MPI::MPI_CXX)
endif()
