# Defines rondo::hwloc where hwloc's header is found, in the build tree and for the installed package alike. Nothing
# links to the library, which is loaded when a job starts.

find_path(RONDO_HWLOC_INCLUDE_DIR hwloc.h)
mark_as_advanced(RONDO_HWLOC_INCLUDE_DIR)
if(RONDO_HWLOC_INCLUDE_DIR AND NOT TARGET rondo::hwloc)
  add_library(rondo::hwloc INTERFACE IMPORTED ${rondo_target_scope})
  target_include_directories(rondo::hwloc INTERFACE ${RONDO_HWLOC_INCLUDE_DIR})
  target_compile_options(rondo::hwloc INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include rondo/hwloc.hpp>")
  target_link_libraries(rondo::hwloc INTERFACE rondo::rondo ${CMAKE_DL_LIBS})
endif()
