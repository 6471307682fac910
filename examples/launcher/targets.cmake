# rondo-run, and the command line that all tools share. The Python package includes this too. It needs CLI11.
set(here ${CMAKE_CURRENT_LIST_DIR})

add_library(rondo-cli STATIC ${here}/../cli/command_line.cpp)
rondo_target_defaults(rondo-cli)
target_link_libraries(rondo-cli PRIVATE CLI11::CLI11)

rondo_program(rondo-run ${here}/main.cpp ${here}/cores.cpp ${here}/lines.cpp ${here}/nodes.cpp ${here}/ranks.cpp
              ${here}/rank_files.cpp ${here}/supervisor.cpp)
target_link_libraries(rondo-run PRIVATE rondo-cli)
if(TARGET rondo::hwloc)
  target_include_directories(rondo-run SYSTEM PRIVATE ${RONDO_HWLOC_INCLUDE_DIR})
endif()
