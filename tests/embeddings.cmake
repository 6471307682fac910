# The C library's tests, and the interposers and the Python binding that tests/integration/frameworks runs.

function(rondo_c_program name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)
  set_target_properties(${name} PROPERTIES C_STANDARD 99 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

rondo_c_program(by-id ../examples/c/by_id.c)
rondo_c_program(c-tests c/accumulator_test.c c/calls_test.c c/jobs_test.c c/main.c)
target_link_libraries(by-id PRIVATE rondo::c)
target_link_libraries(c-tests PRIVATE rondo::c Threads::Threads)
set_target_properties(c-tests PROPERTIES LINKER_LANGUAGE CXX)  # for the runtime of the library's sanitizers
add_test(NAME "a C program joins through an id and reduces" COMMAND by-id)
add_test(NAME "the C library makes every call, joins every way, and reports failures" COMMAND c-tests)
set_tests_properties("a C program joins through an id and reduces" PROPERTIES LABELS examples TIMEOUT 120
                     PASS_REGULAR_EXPRESSION "^(rank [012] of 3 has the sum 6\n)+$")
set_tests_properties("the C library makes every call, joins every way, and reports failures"
                     PROPERTIES LABELS c TIMEOUT 120)

set(RONDO_TEST_MPICH "" CACHE PATH "An installed MPICH 4, to test the interposer on it and on Open MPI")
if(RONDO_TEST_MPICH)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(open_mpi REQUIRED IMPORTED_TARGET ompi-c)
  target_compile_definitions(PkgConfig::open_mpi INTERFACE OMPI_SKIP_MPICXX)
  add_library(mpich SHARED IMPORTED)
  set_target_properties(mpich PROPERTIES IMPORTED_LOCATION ${RONDO_TEST_MPICH}/lib/libmpi.so
                                         INTERFACE_INCLUDE_DIRECTORIES ${RONDO_TEST_MPICH}/include
                                         INTERFACE_COMPILE_DEFINITIONS MPICH_SKIP_MPICXX)
  rondo_interposer(rondo-openmpi PkgConfig::open_mpi EXCLUDE_FROM_ALL)
  rondo_interposer(rondo-mpich mpich EXCLUDE_FROM_ALL)

  foreach(runtime cuda hsa-runtime64)
    add_library(pretend-${runtime} MODULE EXCLUDE_FROM_ALL integration/frameworks/pretend_gpu.c)
    set_target_properties(pretend-${runtime} PROPERTIES OUTPUT_NAME ${runtime} LIBRARY_OUTPUT_DIRECTORY pretend)
  endforeach()
  rondo_c_program(device-buffers EXCLUDE_FROM_ALL integration/frameworks/device_buffers.c)
  set_target_properties(device-buffers PROPERTIES ENABLE_EXPORTS ON)
  target_link_libraries(device-buffers PRIVATE PkgConfig::open_mpi ${CMAKE_DL_LIBS})

  add_custom_target(interposers)
  add_dependencies(interposers rondo-openmpi rondo-mpich pretend-cuda pretend-hsa-runtime64 device-buffers)
endif()

# The Python package in python/rondo, built with this tree's flags and from its objects, as a sanitizer needs.
set(RONDO_TEST_NANOBIND "" CACHE PATH "nanobind's CMake folder, to build the Python binding for Python_EXECUTABLE")
if(RONDO_TEST_NANOBIND)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED PATHS ${RONDO_TEST_NANOBIND} NO_DEFAULT_PATH)
  include(../examples/python/binding/module.cmake)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/rondo CXX_SCAN_FOR_MODULES OFF)
  set_target_properties(nanobind-static PROPERTIES CXX_SCAN_FOR_MODULES OFF COMPILE_WARNING_AS_ERROR OFF)
  add_custom_target(python-package COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/examples/python/rondo
                                           ${PROJECT_BINARY_DIR}/python/rondo DEPENDS _core)
endif()
