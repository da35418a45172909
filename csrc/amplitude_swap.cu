// The amplitude swap: frequencies (u, v) with |u|, |v| ≤ r take a given amplitude and keep their phase.
//
// A small window needs no FFT. Three launches read the image twice and write it once:
//
//   project_columns   P[u][x] = Σ_y image[y][x]·e^(−2πi·uy/H), for 0 ≤ u ≤ r; −u is its conjugate
//   swap_row          F[u][v] = Σ_x P[u][x]·e^(−2πi·vx/W); Δ = swapped(F) − F;
//                     P[u][x] ← Σ_v Δ[u][v]·e^(2πi·vx/W)
//   add_change        out[y][x] = image[y][x] + Σ_u P[u][x]·e^(2πi·uy/H)
//
// Rows y and H − y share a cosine and have opposite sines, as do columns x and W − x and frequencies
// v and −v. Taking each such pair together halves the arithmetic.
//
// For a wide window the caller runs the FFTs, and swap_bins is the one pass between them.

#include <cfloat>

#include "common.cuh"

namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMaxWidth = 4096;
constexpr int kMaxRadius = 127;
constexpr int kFrequencies = 8;  // project_columns sums this many in each thread's registers
constexpr int kRowPairs = 4;     // add_change writes this many pairs of rows,
constexpr int kColumns = 4;      // in this many columns, from each thread

// (cos, sin) of 2π·k/n. Reducing k as an integer keeps every root accurate to the last bits.
__device__ float2 root_of_unity(unsigned k, int n) {
  const int turn = k % n;
  float2 root;
  sincospif(2.f * (2 * turn > n ? turn - n : turn) / n, &root.y, &root.x);
  return root;
}

// Whether index n − i is a second index in 0..n-1. It is not for i = 0, nor for the middle.
__device__ bool has_mirror(int i, int n) { return i > 0 && 2 * i < n; }

// The bin, per pixel, with its amplitude replaced. A bin that is only rounding error has phase 0.
__device__ float2 swapped(float2 bin, float amplitude, float rms, bool on_axis, ZeroLimits limits) {
  const float magnitude = hypotf(bin.x, bin.y);
  if (magnitude <= FLT_EPSILON * rms * (on_axis ? limits.on_axes : limits.off_axes)) return {amplitude, 0.f};
  const float gain = amplitude / magnitude;
  return {bin.x * gain, bin.y * gain};
}

// The window transform's sizes and its scratch memory.
struct Window {
  int planes, height, width, radius;
  float2* projections;  // P: (planes, radius + 1, width)
  float* squares;       // each column's sum of squares: (planes, width)

  Window(const Planes& images, const Planes& amplitude, float* scratch)
      : planes(images.sizes[0] * images.sizes[1]),
        height(images.sizes[2]),
        width(images.sizes[3]),
        radius(amplitude.sizes[3] - 1),
        projections(reinterpret_cast<float2*>(scratch)),
        squares(scratch + 2 * rows() * width) {}

  bool fits() const { return radius <= kMaxRadius && width <= kMaxWidth; }
  int64_t rows() const { return int64_t{planes} * (radius + 1); }
  __host__ __device__ int row_pairs() const { return height / 2 + 1; }
  __device__ float2* row(int plane, int u) const { return projections + (int64_t{plane} * (radius + 1) + u) * width; }
};

// A block owns 32 columns and kFrequencies frequencies. Its warps share out the rows.
template <typename T>
__global__ void __launch_bounds__(kThreads) project_columns(Planes images, Window window) {
  __shared__ __align__(16) float2 roots[kThreads][kFrequencies];
  __shared__ float2 warp_sums[kWarps][kFrequencies][kWarp];
  __shared__ float warp_squares[kWarps][kWarp];
  static_assert(kWarps == kFrequencies, "each warp finishes one frequency");

  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int groups = ceil_div(window.radius + 1, kFrequencies), strips = ceil_div(window.width, kWarp);
  const int first_u = blockIdx.x % groups * kFrequencies;
  const int x = blockIdx.x / groups % strips * kWarp + lane;
  const int plane = blockIdx.x / groups / strips;
  const Plane<T> image(images, plane);
  const int height = window.height, safe_x = min(x, window.width - 1);

  float2 sums[kFrequencies] = {};
  float squares = 0.f;
  for (int first_y = 0; first_y < window.row_pairs(); first_y += kThreads) {
    const int count = min(kThreads, window.row_pairs() - first_y);
    __syncthreads();  // the last round's roots have been read
    for (int i = threadIdx.x; i < count * kFrequencies; i += kThreads) {
      const int row = i / kFrequencies, f = i % kFrequencies;
      roots[row][f] = root_of_unity(unsigned(first_u + f) * (first_y + row), height);
    }
    __syncthreads();
#pragma unroll 8
    for (int row = warp; row < count; row += kWarps) {
      const int y = first_y + row;
      const float top = image.load(y, safe_x);
      const float bottom = has_mirror(y, height) ? image.load(height - y, safe_x) : 0.f;
      squares += top * top + bottom * bottom;
#pragma unroll
      for (int f = 0; f < kFrequencies; ++f) {
        sums[f].x += (top + bottom) * roots[row][f].x;
        sums[f].y -= (top - bottom) * roots[row][f].y;
      }
    }
  }

#pragma unroll
  for (int f = 0; f < kFrequencies; ++f) warp_sums[warp][f][lane] = sums[f];
  warp_squares[warp][lane] = squares;
  __syncthreads();

  const int u = first_u + warp;
  if (x >= window.width || u > window.radius) return;
  float2 total = {};
  float total_squares = 0.f;
#pragma unroll
  for (int other = 0; other < kWarps; ++other) {
    total.x += warp_sums[other][warp][lane].x;
    total.y += warp_sums[other][warp][lane].y;
    total_squares += warp_squares[other][lane];
  }
  window.row(plane, u)[x] = total;
  if (u == 0) window.squares[int64_t{plane} * window.width + x] = total_squares;
}

// The width's roots of unity, in shared memory. Padding spreads power-of-two strides over the banks.
struct RootTable {
  float2 roots[kMaxWidth + kMaxWidth / 16];

  __device__ float2 operator[](int k) const { return roots[k + k / 16]; }

  __device__ void fill(int width) {
    for (int k = threadIdx.x; k < width; k += kThreads) roots[k + k / 16] = root_of_unity(k, width);
    __syncthreads();
  }
};

// (k + step) mod n, for k and step under n.
__device__ int advance(int k, int step, int n) { return k + step - (k + step >= n ? n : 0); }

struct BinPair {
  float2 positive, negative;  // F[u][v] and F[u][−v], per pixel
};

// One warp transforms a row of P at ±v. With x = 32j + lane the root splits in two: the factor for
// 32j is one broadcast read, and the factor for the lane waits until the sum over j is done.
__device__ BinPair transform_row(const float2* row, int v, const RootTable& roots, const Window& window) {
  const int lane = threadIdx.x % kWarp, width = window.width, step = v * kWarp % width;
  float2 by_cos = {}, by_sin = {};
#pragma unroll 4
  for (int x = lane, k = 0; x < width; x += kWarp, k = advance(k, step, width)) {
    const float2 value = row[x], root = roots[k];
    by_cos = {by_cos.x + value.x * root.x, by_cos.y + value.y * root.x};
    by_sin = {by_sin.x + value.x * root.y, by_sin.y + value.y * root.y};
  }
  const float2 turn = roots[v * lane % width];
  const float area = float(window.height) * width;
  const float2 c = {warp_sum(by_cos.x * turn.x - by_sin.x * turn.y) / area,
                    warp_sum(by_cos.y * turn.x - by_sin.y * turn.y) / area};
  const float2 s = {warp_sum(by_sin.x * turn.x + by_cos.x * turn.y) / area,
                    warp_sum(by_sin.y * turn.x + by_cos.y * turn.y) / area};
  return {{c.x + s.y, c.y - s.x}, {c.x - s.y, c.y + s.x}};  // c ∓ i·s
}

// A block owns one row of P. F[u][−v] is the conjugate of F[−u][v], which is where amplitude keeps it.
__global__ void __launch_bounds__(kThreads) measure_row(Window window, Planes amplitudes) {
  __shared__ RootTable roots;
  const int r = window.radius, plane = blockIdx.x / (r + 1), u = blockIdx.x % (r + 1);
  const Plane<float> amplitude(amplitudes, plane);
  roots.fill(window.width);
  for (int v = threadIdx.x / kWarp; v <= r; v += kWarps) {
    const BinPair bins = transform_row(window.row(plane, u), v, roots, window);
    if (threadIdx.x % kWarp != 0) continue;
    amplitude.store(r + u, v, hypotf(bins.positive.x, bins.positive.y));
    if (u > 0) amplitude.store(r - u, v, hypotf(bins.negative.x, bins.negative.y));
  }
}

// A block owns one row of P, and replaces it with the change that the swap makes to it.
__global__ void __launch_bounds__(kThreads) swap_row(Window window, Planes amplitudes, ZeroLimits limits) {
  __shared__ RootTable roots;
  __shared__ float2 by_cos[kMaxRadius + 1], by_sin[kMaxRadius + 1];  // Δ[v] + Δ[−v], and i·(Δ[v] − Δ[−v])
  const int r = window.radius, plane = blockIdx.x / (r + 1), u = blockIdx.x % (r + 1);
  const int lane = threadIdx.x % kWarp, width = window.width;
  const Plane<float> amplitude(amplitudes, plane);
  float2* const row = window.row(plane, u);
  roots.fill(width);

  float squares = 0.f;
  for (int x = lane; x < width; x += kWarp) squares += window.squares[int64_t{plane} * width + x];
  const float rms = sqrtf(warp_sum(squares) / window.height / width);

  for (int v = threadIdx.x / kWarp; v <= r; v += kWarps) {
    const BinPair bins = transform_row(row, v, roots, window);
    if (lane != 0) continue;
    // Row u stands for row −u too, and at v = 0 the pair is one bin taken twice.
    const float weight = (u > 0 ? 2.f : 1.f) * (v > 0 ? 1.f : 0.5f);
    const auto change = [&](float2 bin, int amplitude_row) -> float2 {
      const float2 now = swapped(bin, amplitude.load(amplitude_row, v), rms, u == 0 || v == 0, limits);
      return {weight * (now.x - bin.x), weight * (now.y - bin.y)};
    };
    const float2 positive = change(bins.positive, r + u), negative = change(bins.negative, r - u);
    by_cos[v] = {positive.x + negative.x, positive.y + negative.y};
    by_sin[v] = {negative.y - positive.y, positive.x - negative.x};
  }
  __syncthreads();  // the changes are written, and the row has been read

  for (int x = threadIdx.x; 2 * x <= width; x += kThreads) {
    float2 even = {}, odd = {};
#pragma unroll 4
    for (int v = 0, k = 0; v <= r; ++v, k = advance(k, x, width)) {
      const float2 root = roots[k];
      even = {even.x + by_cos[v].x * root.x, even.y + by_cos[v].y * root.x};
      odd = {odd.x + by_sin[v].x * root.y, odd.y + by_sin[v].y * root.y};
    }
    row[x] = {even.x + odd.x, even.y + odd.y};
    if (has_mirror(x, width)) row[width - x] = {even.x - odd.x, even.y - odd.y};
  }
}

constexpr int kTilePairs = kWarps * kRowPairs, kTileWidth = kWarp * kColumns;

// A block owns kTilePairs pairs of rows in kTileWidth columns. Its warps read the same part of P.
template <typename T>
__global__ void __launch_bounds__(kThreads) add_change(Planes source, Window window, Planes outs) {
  __shared__ __align__(16) float2 roots[kMaxRadius + 1][kTilePairs];
  const int height = window.height, width = window.width;
  const int strips = ceil_div(width, kTileWidth), bands = ceil_div(window.row_pairs(), kTilePairs);
  const int first_x = blockIdx.x % strips * kTileWidth + threadIdx.x % kWarp;
  const int first_y = blockIdx.x / strips % bands * kTilePairs;
  const int plane = blockIdx.x / strips / bands;
  const int first_pair = threadIdx.x / kWarp * kRowPairs;
  const Plane<T> image(source, plane), out(outs, plane);

  // Loaded first, so that the arithmetic below hides their latency.
  float top[kRowPairs][kColumns], bottom[kRowPairs][kColumns];
#pragma unroll
  for (int i = 0; i < kRowPairs; ++i) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const int y = first_y + first_pair + i, x = first_x + j * kWarp;
      top[i][j] = x < width && 2 * y <= height ? image.load(y, x) : 0.f;
      bottom[i][j] = x < width && has_mirror(y, height) ? image.load(height - y, x) : 0.f;
    }
  }

  for (int i = threadIdx.x; i < (window.radius + 1) * kTilePairs; i += kThreads) {
    const int u = i / kTilePairs, pair = i % kTilePairs;
    roots[u][pair] = root_of_unity(unsigned(u) * (first_y + pair), height);
  }
  __syncthreads();

  float even[kRowPairs][kColumns] = {}, odd[kRowPairs][kColumns] = {};
#pragma unroll 2
  for (int u = 0; u <= window.radius; ++u) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const float2 change = window.row(plane, u)[min(first_x + j * kWarp, width - 1)];
#pragma unroll
      for (int i = 0; i < kRowPairs; ++i) {
        even[i][j] += change.x * roots[u][first_pair + i].x;
        odd[i][j] += change.y * roots[u][first_pair + i].y;
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kRowPairs; ++i) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const int y = first_y + first_pair + i, x = first_x + j * kWarp;
      if (x < width && 2 * y <= height) out.store(y, x, top[i][j] + (even[i][j] - odd[i][j]));
      if (x < width && has_mirror(y, height)) out.store(height - y, x, bottom[i][j] + (even[i][j] + odd[i][j]));
    }
  }
}

// A warp owns one row of a (planes, height, width / 2 + 1) spectrum.
__global__ void __launch_bounds__(kThreads)
    swap_bins(float2* spectrum, int height, int width, Planes amplitudes, const float* norms, ZeroLimits limits) {
  const int bands = ceil_div(height, kWarps), columns = width / 2 + 1;
  const int plane = blockIdx.x / bands, y = blockIdx.x % bands * kWarps + threadIdx.x / kWarp;
  if (y >= height) return;
  const int u = 2 * y < height ? y : y - height, row_radius = amplitudes.sizes[2] / 2;
  const int swapped_columns = abs(u) <= row_radius ? amplitudes.sizes[3] : 0;
  const Plane<float> amplitude(amplitudes, plane);
  const float per_pixel = 1.f / (float(height) * width), rms = norms[plane] * sqrtf(per_pixel);
  float2* const row = spectrum + (int64_t{plane} * height + y) * columns;
#pragma unroll 4
  for (int v = threadIdx.x % kWarp; v < columns; v += kWarp) {
    const float2 bin = {row[v].x * per_pixel, row[v].y * per_pixel};
    row[v] = v < swapped_columns ? swapped(bin, amplitude.load(row_radius + u, v), rms, u == 0 || v == 0, limits) : bin;
  }
}

void project(Queue& queue, const Planes& images, const Window& window) {
  queue.require(window.fits());
  const int64_t blocks = window.planes * ceil_div(window.width, kWarp) * ceil_div(window.radius + 1, kFrequencies);
  with_element_type(images.dtype, [&](auto element) {
    queue.launch(project_columns<decltype(element)>, blocks, kThreads, images, window);
  });
}

}  // namespace

SEGFAST_API segfast_probe(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, swap_bins);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

SEGFAST_API segfast_window_amplitude(Planes images, Planes amplitude, float* scratch, int device,
                                     cudaStream_t stream) {
  Queue queue(device, stream);
  const Window window(images, amplitude, scratch);
  project(queue, images, window);
  queue.launch(measure_row, window.rows(), kThreads, window, amplitude);
  return queue.error();
}

SEGFAST_API segfast_swap_window(Planes source, Planes amplitude, Planes out, ZeroLimits limits,
                                float* scratch, int device, cudaStream_t stream) {
  Queue queue(device, stream);
  const Window window(source, amplitude, scratch);
  project(queue, source, window);
  queue.launch(swap_row, window.rows(), kThreads, window, amplitude, limits);
  const int64_t blocks = window.planes * ceil_div(window.row_pairs(), kTilePairs) * ceil_div(window.width, kTileWidth);
  with_element_type(source.dtype, [&](auto element) {
    queue.launch(add_change<decltype(element)>, blocks, kThreads, source, window, out);
  });
  return queue.error();
}

SEGFAST_API segfast_swap_spectrum(Planes source, Planes amplitude, const float* norms, ZeroLimits limits,
                                  float2* spectrum, int device, cudaStream_t stream) {
  Queue queue(device, stream);
  const int height = source.sizes[2], width = source.sizes[3];
  const int64_t blocks = int64_t{source.sizes[0]} * source.sizes[1] * ceil_div(height, kWarps);
  queue.launch(swap_bins, blocks, kThreads, spectrum, height, width, amplitude, norms, limits);
  return queue.error();
}
