# The program that these tests start under the real launchers.
add_library(checked-job SHARED EXCLUDE_FROM_ALL checked.cpp)
rondo_target_defaults(checked-job)
target_link_libraries(checked-job PRIVATE rondo::compiled)
set_target_properties(checked-job PROPERTIES OUTPUT_NAME checked LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
rondo_program(checked EXCLUDE_FROM_ALL checked_main.cpp)
target_link_libraries(checked PRIVATE checked-job)
