// Offers UCX and libfabric to the programs that link this file. It is empty, because the targets rondo::ucx and
// rondo::ofi include their headers here, where CMake has found them.
