// Pixel access, a warp sum and launching: the parts of a kernel that are not about its maths.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "segfast.h"

constexpr int kWarp = 32;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// One (height, width) plane of a tensor, read and written as fp32.
template <typename T>
class Plane {
 public:
  __device__ Plane(const Planes& tensor, int index)
      : data_(static_cast<T*>(tensor.data) + index / tensor.sizes[1] * tensor.strides[0] +
              index % tensor.sizes[1] * tensor.strides[1]),
        y_stride_(tensor.strides[2]),
        x_stride_(tensor.strides[3]) {}

  __device__ float load(int y, int x) const { return static_cast<float>(at(y, x)); }

  __device__ void store(int y, int x, float value) const {
    if constexpr (std::is_same_v<T, uint8_t>) value = fminf(fmaxf(rintf(value), 0.f), 255.f);
    at(y, x) = static_cast<T>(value);
  }

 private:
  __device__ T& at(int y, int x) const { return data_[y * y_stride_ + x * x_stride_]; }

  T* data_;
  int64_t y_stride_, x_stride_;
};

// Every lane gets the same total, summed in the same order on every run.
__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

// Launches kernels on one stream, and keeps the first error.
class Queue {
 public:
  Queue(int device, cudaStream_t stream) : stream_(stream), status_(cudaSetDevice(device)) {}

  // Grids have one axis, since the other two stop at 65,535 blocks.
  template <typename... Parameters, typename... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, Arguments... arguments) {
    require(blocks <= INT32_MAX);
    if (status_ != cudaSuccess) return;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(threads);
    config.stream = stream_;
    status_ = cudaLaunchKernelEx(&config, kernel, arguments...);
  }

  void require(bool condition) {
    if (status_ == cudaSuccess && !condition) status_ = cudaErrorInvalidValue;
  }

  const char* error() const { return status_ == cudaSuccess ? nullptr : cudaGetErrorString(status_); }

 private:
  cudaStream_t stream_;
  cudaError_t status_;
};

// Calls `body` with a value of the element type.
template <typename Body>
void with_element_type(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::kFloat32: return body(float{});
    case Dtype::kFloat16: return body(__half{});
    case Dtype::kBfloat16: return body(__nv_bfloat16{});
    case Dtype::kUint8: return body(uint8_t{});
  }
}
