# An outsider's project for a GPU, against the installed package. RONDO_GPU is cuda or hip.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

find_package(rondo 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE rondo::${RONDO_GPU})

if(RONDO_GPU STREQUAL cuda)
  enable_language(CUDA)
  set_source_files_properties(main.cpp PROPERTIES LANGUAGE CUDA)
  set_target_properties(consumer PROPERTIES CUDA_ARCHITECTURES 80)
endif()
