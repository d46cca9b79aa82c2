// Marks the functions that GPU threads call too.

#ifndef KERNELS_CORE_HOST_DEVICE_H_
#define KERNELS_CORE_HOST_DEVICE_H_

#ifdef __CUDACC__
#define EB_HOST_DEVICE __host__ __device__
#else
#define EB_HOST_DEVICE
#endif

#endif  // KERNELS_CORE_HOST_DEVICE_H_
