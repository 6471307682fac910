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
include(library/parts.cmake)
include(library/c/objects.cmake)

nanobind_add_module(_core NOMINSIZE binding/arrays.cpp binding/calls.cpp binding/jobs.cpp binding/link.cpp binding/module.cpp)
rondo_embed_c_library(_core ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
install(TARGETS _core LIBRARY DESTINATION rondo)
