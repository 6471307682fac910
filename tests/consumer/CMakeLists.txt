# An outsider's project: it finds the installed package, or fetches the git repository at RONDO_URL.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(RONDO_URL)
  include(FetchContent)
  FetchContent_Declare(rondo GIT_REPOSITORY ${RONDO_URL} GIT_TAG ${RONDO_COMMIT})
  FetchContent_MakeAvailable(rondo)
  get_property(subdirectories DIRECTORY ${rondo_SOURCE_DIR} PROPERTY SUBDIRECTORIES)
  if(subdirectories)
    message(FATAL_ERROR "As a subproject, rondo must build no tests or tools, but it added ${subdirectories}")
  endif()
else()
  find_package(rondo 0.1 REQUIRED COMPONENTS hwloc ucx ofi)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE rondo::rondo)

add_executable(with-api with_api.cpp)
target_link_libraries(with-api PRIVATE rondo::compiled)

add_executable(equipped equipped.cpp total.cpp)
target_link_libraries(equipped PRIVATE rondo::hwloc rondo::ucx rondo::ofi)
# The linker keeps one copy of each inline function, so any mixture of flags must give the same results.
set_source_files_properties(total.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffast-math")
