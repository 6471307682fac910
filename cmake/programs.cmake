# How this project builds its own programs. None of it reaches a user's targets.

# -O2 is what users pass, and what the published figures are taken with.
macro(rondo_optimise_by_default language)
  if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_${language}_FLAGS MATCHES "-O")
    string(APPEND CMAKE_${language}_FLAGS " -O2")
  endif()
endmacro()

rondo_optimise_by_default(CXX)

function(rondo_target_defaults target)
  target_link_libraries(${target} PRIVATE rondo::rondo)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow>")
  # GCC would spend a fifth of its time on collecting garbage in a heap that only grows.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=600000>)
  if(RONDO_GPU STREQUAL hip)  # hipcc would compile every file for the GPU too
    target_compile_options(${target} PRIVATE $<$<NOT:$<BOOL:$<TARGET_PROPERTY:RONDO_FOR_GPU>>>:-xc++>)
  endif()
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

function(rondo_program name)
  add_executable(${name} ${ARGN})
  rondo_target_defaults(${name})
  target_link_libraries(${name} PRIVATE rondo::compiled)
endfunction()

add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/objects EXCLUDE_FROM_ALL)
foreach(target rondo-compiled cpu-kernels networks locality)
  rondo_target_defaults(${target})
endforeach()

if(RONDO_GPU STREQUAL cuda)
  set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "The NVIDIA GPUs to compile for")
  enable_language(CUDA)
  rondo_optimise_by_default(CUDA)
elseif(RONDO_GPU STREQUAL hip AND NOT (CMAKE_CXX_COMPILER MATCHES "hipcc$" AND GPU_TARGETS))
  message(FATAL_ERROR "RONDO_GPU=hip needs -DCMAKE_CXX_COMPILER=hipcc, and -DGPU_TARGETS=gfx90a or the like")
elseif(RONDO_GPU AND NOT RONDO_GPU STREQUAL hip)
  message(FATAL_ERROR "RONDO_GPU must be cuda, hip or empty, not \"${RONDO_GPU}\"")
endif()

function(rondo_compile_for_gpu target)
  target_link_libraries(${target} PRIVATE rondo::${RONDO_GPU})
  set_target_properties(${target} PROPERTIES RONDO_FOR_GPU ON)
  if(RONDO_GPU STREQUAL cuda)
    get_target_property(sources ${target} SOURCES)
    set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
  endif()
endfunction()

function(rondo_gpu_program name)
  rondo_program(${name} ${ARGN})
  rondo_compile_for_gpu(${name})
endfunction()
