include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/rondo-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/hwloc.cmake")

if(hwloc IN_LIST rondo_FIND_COMPONENTS AND rondo_FIND_REQUIRED_hwloc AND NOT TARGET rondo::hwloc)
  set(rondo_FOUND FALSE)
  set(rondo_NOT_FOUND_MESSAGE "rondo::hwloc needs hwloc.h (Debian: libhwloc-dev)")
endif()
