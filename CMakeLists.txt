cmake_minimum_required(VERSION 3.21)

file(STRINGS include/rondo/core/version.hpp rondo_version REGEX "string_view version")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" rondo_version "${rondo_version}")
project(rondo VERSION ${rondo_version} DESCRIPTION "Header-only collective communication" LANGUAGES CXX)

option(RONDO_BUILD_TOOLS "Build rondo-run, rondo-bench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(RONDO_BUILD_TESTS "Build the tests, which need Catch2" OFF)
option(RONDO_INSTALL "Make install rules" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(rondo INTERFACE)
add_library(rondo::rondo ALIAS rondo)
target_include_directories(rondo INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(rondo INTERFACE cxx_std_20)
target_link_libraries(rondo INTERFACE Threads::Threads)

set(rondo_target_scope GLOBAL)
include(cmake/hwloc.cmake)

if(RONDO_BUILD_TOOLS OR RONDO_BUILD_TESTS)
  include(cmake/programs.cmake)
endif()
if(RONDO_BUILD_TOOLS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(RONDO_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(RONDO_INSTALL)
  include(cmake/install.cmake)
endif()
