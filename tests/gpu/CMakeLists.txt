# gpu-checks runs on a real GPU, and needs no Catch2.

add_library(bare-support STATIC bare_main.cpp ../support/oracle.cpp)
rondo_target_defaults(bare-support)
target_include_directories(bare-support PUBLIC ..)
target_compile_definitions(bare-support PUBLIC WITHOUT_CATCH)
target_compile_options(bare-support PRIVATE -fno-fast-math -ffp-contract=off)

rondo_gpu_program(gpu-checks on_any_gpu.cpp)
target_link_libraries(gpu-checks PRIVATE bare-support gpu-kernels)

add_custom_target(for-real-gpu)
add_dependencies(for-real-gpu gpu-checks gpu-training rondo-bench rondo-fold-bench rondo-run)
