// The tests that run on a real GPU as they do on the emulator, as one translation unit for a vendor's compiler. kit.sh
// says in which order a real one gets them.
#include "accumulator_test.cpp"
#include "across_hosts_test.cpp"
#include "capture_test.cpp"
#include "conformance_test.cpp"
#include "default_stream_test.cpp"
#include "failures_test.cpp"
#include "figures_test.cpp"
#include "fold_test.cpp"
#include "held_stream_test.cpp"
#include "peer_messages_test.cpp"
#include "streams_test.cpp"
