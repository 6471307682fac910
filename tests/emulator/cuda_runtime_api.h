// The stand-in runtime under the names of CUDA 12.
#pragma once

#define STAND_IN(name) cuda##name
#include "common_names.hpp"

#define cudaStreamPerThread (emulator::per_thread_stream())

using cudaDeviceProp = emulator::device_properties;
using cudaPointerAttributes = emulator::pointer_attributes;
using cudaLaunchAttribute = emulator::launch_attribute;
using cudaLaunchConfig_t = emulator::launch_config;

inline constexpr auto cudaDevAttrKernelExecTimeout = emulator::attribute::kernel_timeout;
inline constexpr auto cudaDevAttrGPUDirectRDMAWritesOrdering = emulator::attribute::rdma_writes_ordering;
inline constexpr auto cudaDevAttrPageableMemoryAccessUsesHostPageTables = emulator::attribute::host_page_tables;
inline constexpr int cudaGPUDirectRDMAWritesOrderingOwner = 100;
inline constexpr auto cudaDevP2PAttrNativeAtomicSupported = emulator::attribute::native_atomics;
inline constexpr auto cudaLaunchAttributeMemSyncDomain = emulator::attribute::memory_sync_domain;
inline constexpr unsigned cudaLaunchMemSyncDomainRemote = emulator::remote_domain;
inline constexpr unsigned cudaHostAllocPortable = 1, cudaHostAllocMapped = 2;

inline constexpr auto& cudaDeviceGetP2PAttribute = emulator::device_get_p2p_attribute;
inline constexpr auto& cudaHostAlloc = emulator::allocate_pinned;
inline constexpr auto& cudaFreeHost = emulator::free_memory;
inline constexpr auto& cudaLaunchKernelExC = emulator::launch_kernel_ex;
