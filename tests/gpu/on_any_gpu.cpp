// The tests that run on a real GPU as they do on the emulator, as one translation unit for a vendor's compiler.
#include "conformance_test.cpp"
#include "failures_test.cpp"
#include "fold_test.cpp"
#include "streams_test.cpp"
