# How this project builds its own programs. None of it reaches a user's targets.

# -O2 is what users pass, and what the published figures are taken with.
macro(rondo_optimise_by_default language)
  if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_${language}_FLAGS MATCHES "-O")
    string(APPEND CMAKE_${language}_FLAGS " -O2")
  endif()
endmacro()

rondo_optimise_by_default(CXX)
include(${CMAKE_CURRENT_LIST_DIR}/gpu_compiler.cmake)
if(RONDO_GPU STREQUAL cuda)
  rondo_optimise_by_default(CUDA)
endif()

function(rondo_target_defaults target)
  target_link_libraries(${target} PRIVATE rondo::rondo)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow>")
  # GCC would spend a fifth of its time on collecting garbage in a heap that only grows.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=600000>)
  rondo_keep_off_gpu(${target})
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

function(rondo_program name)
  add_executable(${name} ${ARGN})
  rondo_target_defaults(${name})
  target_link_libraries(${name} PRIVATE rondo::compiled)
endfunction()

add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/objects EXCLUDE_FROM_ALL)
foreach(target rondo-compiled ${rondo_object_targets})
  rondo_target_defaults(${target})
endforeach()

function(rondo_gpu_program name)
  rondo_program(${name} ${ARGN})
  rondo_compile_for_gpu(${name})
endfunction()
