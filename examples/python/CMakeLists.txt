# pip runs this. `library` holds links into the repository, which an sdist replaces with copies.
cmake_minimum_required(VERSION 3.21)
project(rondo-python LANGUAGES CXX)

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

add_library(rondo INTERFACE)
add_library(rondo::rondo ALIAS rondo)
target_include_directories(rondo INTERFACE library/include)
target_compile_features(rondo INTERFACE cxx_std_20)
target_link_libraries(rondo INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
include(library/cmake/compiled.cmake)
include(library/cmake/parts.cmake)
add_subdirectory(library/cmake/objects)
include(library/c/objects.cmake)
include(binding/module.cmake)

install(TARGETS _core LIBRARY DESTINATION rondo)
