# rondo-bench, rondo-doctor and rondo-status. The Python package includes this too. It needs the target rondo-cli.
set(sweep ${CMAKE_CURRENT_LIST_DIR}/sweep)
set(doctor ${CMAKE_CURRENT_LIST_DIR}/doctor)
set(status ${CMAKE_CURRENT_LIST_DIR}/status)

add_library(sweep STATIC ${sweep}/main.cpp ${sweep}/call.cpp ${sweep}/dialects.cpp ${sweep}/flags.cpp
                         ${sweep}/formats.cpp ${sweep}/host_timing.cpp ${sweep}/machine.cpp ${sweep}/report.cpp
                         ${sweep}/tables.cpp ${sweep}/tune.cpp ${sweep}/usage_error.cpp ${sweep}/workloads.cpp)
rondo_target_defaults(sweep)
target_link_libraries(sweep PRIVATE rondo-cli cpu-kernels rondo::compiled)

find_package(nlohmann_json 3 QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(sweep PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(sweep PRIVATE WITH_JSON)
endif()

if(RONDO_GPU)
  rondo_gpu_program(rondo-bench ${sweep}/gpu.cpp)
  target_link_libraries(rondo-bench PRIVATE gpu-kernels)
  include(${CMAKE_CURRENT_LIST_DIR}/baseline.cmake)
else()
  rondo_program(rondo-bench ${sweep}/no_gpu.cpp)
endif()
target_link_libraries(rondo-bench PRIVATE sweep networks locality)

if(nlohmann_json_FOUND)
  rondo_program(rondo-doctor ${doctor}/main.cpp ${doctor}/facts.cpp ${doctor}/links.cpp ${doctor}/report.cpp)
  target_link_libraries(rondo-doctor PRIVATE rondo-cli networks locality nlohmann_json::nlohmann_json)
  rondo_program(rondo-status ${status}/main.cpp ${status}/discovery.cpp ${status}/query.cpp ${status}/job_status.cpp
                ${status}/slowness.cpp ${status}/text.cpp ${status}/json.cpp ${status}/prometheus.cpp)
  target_link_libraries(rondo-status PRIVATE rondo-cli nlohmann_json::nlohmann_json)
else()
  message(WARNING "Leaving out rondo-doctor and rondo-status, which need nlohmann_json (Debian: nlohmann-json3-dev)")
endif()
