// rondo in the comparison, with default options. Its communicator fits the timing loop as it is.
#include <rondo/api.hpp>

#include "timing_loop.hpp"

int main(int argc, char** argv) { return compare::run_main<rondo::communicator>(argc, argv); }
