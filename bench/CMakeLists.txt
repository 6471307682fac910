add_library(sweep STATIC sweep/main.cpp sweep/call.cpp sweep/flags.cpp sweep/machine.cpp sweep/report.cpp
                         sweep/tune.cpp sweep/workloads.cpp)
rondo_target_defaults(sweep)
target_link_libraries(sweep PRIVATE rondo-cli cpu-kernels rondo::compiled)

find_package(nlohmann_json 3 QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(sweep PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(sweep PRIVATE WITH_JSON)
endif()

if(RONDO_GPU)
  rondo_gpu_program(rondo-bench sweep/gpu.cpp)
  target_link_libraries(rondo-bench PRIVATE gpu-kernels)
  rondo_gpu_program(rondo-fold-bench gpu_fold.cpp)
  target_link_libraries(rondo-fold-bench PRIVATE rondo-cli)
  include(baseline.cmake)
else()
  rondo_program(rondo-bench sweep/no_gpu.cpp)
endif()
target_link_libraries(rondo-bench PRIVATE sweep networks locality)

if(nlohmann_json_FOUND)
  rondo_program(rondo-doctor doctor/main.cpp doctor/facts.cpp doctor/links.cpp doctor/report.cpp)
  target_link_libraries(rondo-doctor PRIVATE rondo-cli networks locality nlohmann_json::nlohmann_json)
else()
  message(WARNING "Leaving out rondo-doctor, which needs nlohmann_json (Debian: nlohmann-json3-dev)")
endif()

find_package(benchmark 1.7 QUIET)
if(benchmark_FOUND)
  rondo_program(rondo-microbench micro/main.cpp micro/suites.cpp)
  target_link_libraries(rondo-microbench PRIVATE networks benchmark::benchmark)
endif()

rondo_program(rondo-simulate simulate/gpu_model.cpp simulate/main.cpp simulate/simulation.cpp)
target_link_libraries(rondo-simulate PRIVATE rondo-cli)

# The peers' programs are built by compare/compare.py, each against its own installation.
rondo_program(compare-rondo compare/rondo.cpp)
target_link_libraries(compare-rondo PRIVATE networks)
rondo_program(scale-probe scale/probe.cpp)
set_target_properties(compare-rondo scale-probe PROPERTIES EXCLUDE_FROM_ALL ON)
