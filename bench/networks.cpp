// Offers UCX and libfabric to the programs that link this. Their CMake targets include their headers here, so that they
// are compiled once.
