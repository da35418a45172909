// Enough of CUDA to run csrc unchanged on a CPU: a thread for each CUDA thread, blocks one after another.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <numbers>
#include <thread>
#include <vector>

// Calls are inlined, as on a GPU. GCC's ThreadSanitizer does not see a call store the struct that it returns.
#define __global__ __attribute__((flatten))
#define __device__
#define __host__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static

using std::min;

struct alignas(8) float2 { float x, y; };
struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
using cudaStream_t = void*;
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, auto) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

inline void sincospif(float turn, float* sine, float* cosine) {
  *sine = std::sin(std::numbers::pi * turn);
  *cosine = std::cos(std::numbers::pi * turn);
}

// ThreadSanitizer orders all uses of one barrier object, so a thread that woke late would seem to come
// after one that has already arrived again, and hide a race. Two objects that take turns do not.
struct Barrier {
  pthread_barrier_t turns[2];

  explicit Barrier(unsigned size) { for (auto& turn : turns) pthread_barrier_init(&turn, nullptr, size); }
  void wait(unsigned use) { pthread_barrier_wait(&turns[use % 2]); }
};

struct EmulatedWarp {
  Barrier barrier{32};
  float lanes[2][32];
};

inline thread_local dim3 threadIdx, blockIdx;
inline thread_local Barrier* this_block;
inline thread_local EmulatedWarp* this_warp;
inline thread_local unsigned shuffles, syncs;

inline void __syncthreads() { this_block->wait(syncs++); }

// Two sets of slots take turns, so that one barrier a shuffle is enough.
inline float __shfl_xor_sync(unsigned, float value, int distance) {
  float* lanes = this_warp->lanes[shuffles % 2];
  lanes[threadIdx.x % 32] = value;
  this_warp->barrier.wait(shuffles++);
  return lanes[threadIdx.x % 32 ^ distance];
}

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), auto... arguments) {
  const unsigned blocks = config->gridDim.x, size = config->blockDim.x;
  if (blocks == 0 || size > 1024) return cudaErrorInvalidValue;
  Barrier within_block(size), between_blocks(size);
  std::deque<EmulatedWarp> warps(size / 32);
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < size; ++thread) {
    threads.emplace_back([&, thread] {
      threadIdx = thread, this_block = &within_block, this_warp = &warps[thread / 32];
      for (unsigned block = 0; block < blocks; ++block) {
        blockIdx = block;
        kernel(arguments...);
        between_blocks.wait(block);
      }
    });
  }
  return cudaSuccess;
}
