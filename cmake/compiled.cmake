# Defines rondo::compiled, the engine as a static library, in the build tree and for the installed package alike. The
# user's own build compiles it, once, so it gets that build's compiler, flags and sanitizers.

if(CMAKE_CXX_COMPILER_LOADED AND NOT TARGET rondo-compiled)
  add_library(rondo-compiled STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/compiled.cpp)
  target_link_libraries(rondo-compiled PUBLIC rondo::rondo)
  set_target_properties(rondo-compiled PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF)
  if(CMAKE_CXX_COMPILER MATCHES "hipcc$")  # which would compile it for the GPU too
    target_compile_options(rondo-compiled PRIVATE -xc++)
  endif()
endif()

# An imported target and not an alias, so that a project can export its own libraries that link to it.
if(TARGET rondo-compiled AND NOT TARGET rondo::compiled)
  add_library(rondo::compiled INTERFACE IMPORTED ${rondo_target_scope})
  target_link_libraries(rondo::compiled INTERFACE rondo-compiled)
endif()
