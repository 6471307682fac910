# test-support, which every program of tests links: Catch2's main, the ways to run ranks, and the oracle.

if(Catch2_VERSION VERSION_GREATER_EQUAL 3 OR (TARGET Catch2::Catch2WithMain AND NOT CMAKE_CROSSCOMPILING))
  set(test_main Catch2::Catch2WithMain)
else()
  set(test_main test-main)
  add_library(test-main STATIC main.cpp)
  target_link_libraries(test-main PUBLIC Catch2::Catch2)
  target_compile_options(test-main PRIVATE -O0)  # it holds none of rondo's code
endif()

# The oracle keeps strict arithmetic and its speed, whatever flags the library is being tested under.
add_library(oracle STATIC oracle.cpp)
rondo_target_defaults(oracle)
target_compile_options(oracle PRIVATE -O2 -fno-sanitize=all -fno-fast-math -ffp-contract=off)

add_library(test-support STATIC call_case.cpp call_series.cpp combinations.cpp hosts.cpp programs.cpp ranks.cpp)
rondo_target_defaults(test-support)
target_include_directories(test-support PUBLIC ..)
target_link_libraries(test-support PUBLIC rondo::compiled oracle ${test_main})

# Parsing Catch2, <rondo/api.hpp> and the standard headers would take longer than compiling most tests.
target_compile_options(test-support PUBLIC "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")  # for ccache
target_precompile_headers(test-support PRIVATE ranks.hpp <filesystem> <fstream> <random>)
