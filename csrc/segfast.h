// The library's C interface. It knows nothing of PyTorch, so one build serves every version.
// Each call queues work on `stream` and returns null, or the text of a CUDA error.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#define SEGFAST_API extern "C" __attribute__((visibility("default"))) const char*

enum class Dtype : int32_t { kFloat32, kFloat16, kBfloat16, kUint8 };

// A (batch, channels, height, width) tensor. Strides count elements.
struct Planes {
  void* data;
  int64_t strides[4];
  int32_t sizes[4];
  Dtype dtype;
};

// A bin counts as zero up to this many fp32 epsilons of its plane's root mean square.
struct ZeroLimits {
  float on_axes, off_axes;
};

// Whether this device and its driver can run the library's kernels.
SEGFAST_API segfast_probe(int device);

// Below, `amplitude` is fp32 per pixel, (batch, channels, 2·row radius + 1, column radius + 1).
// The window functions need equal radii r, with 2r < height and 2r < width ≤ 4096, and a `scratch`
// of batch·channels·width·(2r + 3) floats.

// Writes the images' amplitudes within the window.
SEGFAST_API segfast_window_amplitude(Planes images, Planes amplitude, float* scratch, int device,
                                     cudaStream_t stream);

// Writes `source` with those amplitudes replaced. `out` has source's sizes and dtype.
SEGFAST_API segfast_swap_window(Planes source, Planes amplitude, Planes out, ZeroLimits limits,
                                float* scratch, int device, cudaStream_t stream);

// The same in place on `spectrum`, source's dense, unscaled rfft2, which it also divides by the area.
// `norms` holds each plane's L2 norm. Any window up to the whole spectrum will do.
SEGFAST_API segfast_swap_spectrum(Planes source, Planes amplitude, const float* norms, ZeroLimits limits,
                                  float2* spectrum, int device, cudaStream_t stream);
