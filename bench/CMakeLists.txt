find_package(nlohmann_json 3 QUIET)
if(nlohmann_json_FOUND)
  rondo_program(rondo-bench sweep/main.cpp sweep/call.cpp sweep/flags.cpp sweep/report.cpp sweep/workloads.cpp)
  set_target_properties(rondo-bench PROPERTIES UNITY_BUILD ON)
  target_link_libraries(rondo-bench PRIVATE nlohmann_json::nlohmann_json $<TARGET_NAME_IF_EXISTS:rondo::hwloc>)
else()
  message(WARNING "Leaving out rondo-bench, which needs nlohmann_json (Debian: nlohmann-json3-dev)")
endif()

rondo_program(rondo-simulate simulate/main.cpp simulate/simulation.cpp)

# The peers' programs are built by compare/compare.py, each against its own installation.
rondo_program(compare-rondo compare/rondo.cpp)
rondo_program(scale-probe scale/probe.cpp)
set_target_properties(compare-rondo scale-probe PROPERTIES EXCLUDE_FROM_ALL ON)
