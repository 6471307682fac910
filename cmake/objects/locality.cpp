// Lets the programs that link this file read the machine's layout through hwloc. It is empty, because the target
// rondo::hwloc includes its header here, where CMake has found it.
