# Sets up the compiler that RONDO_GPU names, for this project's own programs and for the Python package.

if(RONDO_GPU STREQUAL cuda)
  set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "The NVIDIA GPUs to compile for")
  enable_language(CUDA)
elseif(RONDO_GPU STREQUAL hip AND NOT (CMAKE_CXX_COMPILER MATCHES "hipcc$" AND GPU_TARGETS))
  message(FATAL_ERROR "RONDO_GPU=hip needs -DCMAKE_CXX_COMPILER=hipcc, and -DGPU_TARGETS=gfx90a or the like")
elseif(RONDO_GPU AND NOT RONDO_GPU STREQUAL hip)
  message(FATAL_ERROR "RONDO_GPU must be cuda, hip or empty, not \"${RONDO_GPU}\"")
endif()

# hipcc would compile every file for the GPU too.
function(rondo_keep_off_gpu target)
  if(RONDO_GPU STREQUAL hip)
    target_compile_options(${target} PRIVATE $<$<NOT:$<BOOL:$<TARGET_PROPERTY:RONDO_FOR_GPU>>>:-xc++>)
  endif()
endfunction()

function(rondo_compile_for_gpu target)
  target_link_libraries(${target} PRIVATE rondo::${RONDO_GPU})
  set_target_properties(${target} PROPERTIES RONDO_FOR_GPU ON)
  if(RONDO_GPU STREQUAL cuda)
    get_target_property(sources ${target} SOURCES)
    set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
  endif()
endfunction()
