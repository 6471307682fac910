find_package(CLI11 2.1 CONFIG QUIET)
if(NOT CLI11_FOUND)
  message(FATAL_ERROR "rondo's tools need CLI11 2.1 or later. Install it (Debian and Ubuntu: libcli11-dev; Fedora: "
                      "cli11-devel; conda-forge and Spack: cli11), and add its prefix to CMAKE_PREFIX_PATH if that is "
                      "not a system one. Or pass -DRONDO_BUILD_TOOLS=OFF for the C++ library alone, which does not need it.")
endif()
include(launcher/targets.cmake)

# This one is header-only, and must link without rondo::compiled.
add_executable(first-program first_program.cpp)
rondo_target_defaults(first-program)

rondo_program(training training.cpp)
rondo_program(surviving-training surviving_training.cpp)
rondo_program(elastic-training elastic_training.cpp)
rondo_program(conjugate-gradient conjugate_gradient.cpp)
rondo_program(task-farm task_farm.cpp)
rondo_program(backward-overlap backward_overlap.cpp)
rondo_program(send-checkpoint send_checkpoint.cpp)
rondo_program(own-transport own_transport.cpp)
rondo_program(store-launcher store_launcher.cpp)

add_subdirectory(c)
add_subdirectory(mpi)
add_subdirectory(jax)

if(RONDO_GPU)
  rondo_gpu_program(gpu-training gpu_training.cpp)
endif()
