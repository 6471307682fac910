# The tests that run on a real GPU as they do on the emulator.
set(gpu_test_sources conformance_test.cpp failures_test.cpp fold_test.cpp streams_test.cpp)
list(TRANSFORM gpu_test_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
