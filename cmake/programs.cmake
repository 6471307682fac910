# How this project builds its own programs. None of it reaches a user's targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
  # What users pass, and what the published figures are taken with.
  string(APPEND CMAKE_CXX_FLAGS " -O2")
endif()

function(rondo_target_defaults target)
  target_link_libraries(${target} PRIVATE rondo::rondo)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

function(rondo_program name)
  add_executable(${name} ${ARGN})
  rondo_target_defaults(${name})
endfunction()
