# rondo_interposer(NAME MPI) builds libNAME.so, which is preloaded, and libNAME-core.so, which that loads in MPI_Init.
# Both are compiled for the MPI library of that target, and neither links to it.
function(rondo_interposer name mpi)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(sources attached_comm.cpp buffers.cpp call.cpp data_movement.cpp datatypes.cpp devices.cpp entry_points.cpp
              reductions.cpp report.cpp requests.cpp router.cpp session.cpp variables.cpp)
  list(TRANSFORM sources PREPEND ${here}/)
  add_library(${name}-core MODULE ${ARGN} ${sources})
  rondo_target_defaults(${name}-core)
  target_link_libraries(${name}-core PRIVATE cpu-kernels networks locality rondo::compiled)
  # A call that goes to MPI must cost only a few nanoseconds more, so the compiler gets to inline across the files.
  set_target_properties(${name}-core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden)
  target_compile_options(${name}-core PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
  # The program may have brought an older libstdc++, or need a newer one.
  target_link_options(${name}-core PRIVATE -static-libstdc++ -static-libgcc)

  add_library(${name} MODULE ${ARGN} ${here}/preload.cpp)
  rondo_target_defaults(${name})
  target_compile_definitions(${name} PRIVATE CORE_LIBRARY="$<TARGET_FILE_NAME:${name}-core>")
  target_compile_options(${name} PRIVATE -fno-exceptions -fno-sanitize=all)
  target_link_options(${name} PRIVATE LINKER:--as-needed -fno-sanitize=all)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(${name} ${name}-core)

  foreach(target ${name} ${name}-core)
    target_include_directories(${target} SYSTEM PRIVATE $<TARGET_PROPERTY:${mpi},INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${mpi},INTERFACE_COMPILE_DEFINITIONS>)
    target_link_options(${target} PRIVATE LINKER:--version-script=${here}/exports.map)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${here}/exports.map
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  endforeach()
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_FOUND)
  rondo_interposer(rondo-mpi MPI::MPI_CXX)
endif()
