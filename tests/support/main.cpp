// For a Catch2 2 that has no library of its own, or has one for another processor.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
