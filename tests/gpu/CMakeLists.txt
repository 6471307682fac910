# The programs of the GPU kit, which `cmake/dev gpu` builds with a vendor's compiler.

find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  return()
endif()
if(NOT RONDO_BUILD_TESTS)
  add_subdirectory(../support support)
endif()

rondo_gpu_program(gpu-checks on_any_gpu.cpp c_interface_test.cpp)
target_link_libraries(gpu-checks PRIVATE gpu-kernels rondo-c-objects test-support)

add_custom_target(gpu-kit)
add_dependencies(gpu-kit gpu-checks gpu-training rondo-bench rondo-fold-bench rondo-gpu-module rondo-run)
