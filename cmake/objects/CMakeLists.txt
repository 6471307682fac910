# The parts of the library that rondo::compiled leaves out, compiled once for the tools, the bindings and the tests.

# The first two register themselves when a program starts. Nothing calls them, so they cannot be static libraries.
add_library(networks OBJECT networks.cpp)
target_link_libraries(networks PRIVATE $<TARGET_NAME_IF_EXISTS:rondo::ucx> $<TARGET_NAME_IF_EXISTS:rondo::ofi>)

add_library(locality OBJECT locality.cpp)
target_link_libraries(locality PRIVATE $<TARGET_NAME_IF_EXISTS:rondo::hwloc>)

add_library(cpu-kernels STATIC cpu_kernels.cpp)
target_link_libraries(cpu-kernels PUBLIC rondo::rondo)
target_compile_options(cpu-kernels INTERFACE "SHELL:-include \"${CMAKE_CURRENT_SOURCE_DIR}/cpu_kernels.hpp\"")

set(targets networks locality cpu-kernels)
if(RONDO_GPU)
  add_library(gpu-kernels OBJECT gpu_kernels.cpp)
  rondo_compile_for_gpu(gpu-kernels)
  target_include_directories(gpu-kernels INTERFACE .)
  list(APPEND targets gpu-kernels)
endif()

set_target_properties(${targets} PROPERTIES POSITION_INDEPENDENT_CODE ON)
set(rondo_object_targets ${targets} PARENT_SCOPE)
