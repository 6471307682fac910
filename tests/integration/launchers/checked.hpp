// What the tests run under each launcher. It is a shared library, so that MPI programs and Python can call it too.
#pragma once

#include <rondo/api.hpp>

// Joins, checks an allreduce and a broadcast, and returns the line "rank 1 of 4, 2 here, by LAUNCHER".
std::string check_job(const rondo::job& job);

// Does that twice for the launcher's job and prints it. Returns an exit status.
extern "C" int check_detected_job();
