# An outsider's project: it finds the installed package, or adds the sources at RONDO_SOURCE.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(RONDO_SOURCE)
  add_subdirectory(${RONDO_SOURCE} rondo)
  get_property(subdirectories DIRECTORY ${RONDO_SOURCE} PROPERTY SUBDIRECTORIES)
  if(subdirectories)
    message(FATAL_ERROR "As a subproject, rondo must build no tests or tools, but it added ${subdirectories}")
  endif()
else()
  find_package(rondo 0.1 REQUIRED COMPONENTS hwloc ucx ofi)
endif()

add_executable(consumer main.cpp total.cpp)
target_link_libraries(consumer PRIVATE rondo::rondo)

add_executable(located located.cpp)
target_link_libraries(located PRIVATE rondo::hwloc rondo::ucx rondo::ofi)

# The linker keeps one copy of each inline function, so any mixture of flags must give the same results.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffast-math")
