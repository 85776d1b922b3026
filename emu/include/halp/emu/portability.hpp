/// \file
/// Markers for code that is shared between the host and a CUDA device.
#pragma once

#ifdef __CUDACC__
#define HALP_HOST_DEVICE __host__ __device__
#else
/// Marks a function as callable from both host and device code.
#define HALP_HOST_DEVICE
#endif

/// Marks a small function that must be inlined for its caller's loop to vectorise.
#define HALP_INLINE HALP_HOST_DEVICE inline __attribute__((always_inline))
