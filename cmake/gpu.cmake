# Defines rondo::cuda and rondo::hip, in the build tree and for the installed package alike. They serve the sources that
# a GPU's compiler reads: those of the language CUDA or HIP, or any C++ if that compiler is hipcc.

if(NOT TARGET rondo::cuda)
  add_library(rondo::cuda INTERFACE IMPORTED ${rondo_target_scope})
  target_link_libraries(rondo::cuda INTERFACE rondo::rondo)
  # CMake learnt nvcc's flag in 3.25.2.
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    target_compile_options(rondo::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    target_compile_features(rondo::cuda INTERFACE cuda_std_20)
  endif()

  add_library(rondo::hip INTERFACE IMPORTED ${rondo_target_scope})
  target_link_libraries(rondo::hip INTERFACE rondo::rondo)
  if(CMAKE_CXX_COMPILER MATCHES "hipcc$")
    find_package(hip CONFIG REQUIRED)
    target_link_libraries(rondo::hip INTERFACE hip::device)
  else()
    target_compile_features(rondo::hip INTERFACE hip_std_20)
  endif()
endif()
