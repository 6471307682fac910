include(tools.cmake)

if(RONDO_GPU)
  rondo_gpu_program(rondo-fold-bench gpu_fold.cpp)
  target_link_libraries(rondo-fold-bench PRIVATE rondo-cli)
endif()

find_package(benchmark 1.7 QUIET)
if(benchmark_FOUND)
  rondo_program(rondo-microbench micro/array_sums.cpp micro/main.cpp micro/suites.cpp)
  target_link_libraries(rondo-microbench PRIVATE networks benchmark::benchmark)
endif()

rondo_program(rondo-simulate simulate/gpu_model.cpp simulate/main.cpp simulate/simulation.cpp)
target_link_libraries(rondo-simulate PRIVATE rondo-cli)

# The peers' programs are built by compare/compare.py, each against its own installation.
rondo_program(compare-rondo compare/rondo.cpp)
target_link_libraries(compare-rondo PRIVATE networks)
foreach(name probe crowd elastic growth status)
  rondo_program(scale-${name} EXCLUDE_FROM_ALL scale/${name}.cpp)
endforeach()
target_link_options(scale-crowd PRIVATE LINKER:--wrap=send,--wrap=recv,--wrap=sendmsg,--wrap=recvmsg)
set_target_properties(compare-rondo PROPERTIES EXCLUDE_FROM_ALL ON)
