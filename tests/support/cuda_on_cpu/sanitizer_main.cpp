// Calls every entry point on buffers of exactly the documented sizes, for the sanitizers to watch.
#include <cstdio>
#include <random>

#include "segfast.h"

namespace {

Planes dense(std::vector<float>& values, int channels, int height, int width) {
  std::minstd_rand random;
  values = std::vector<float>(channels * height * width);
  for (float& value : values) value = random() % 256;
  return {values.data(), {0, height * width, width, 1}, {1, channels, height, width}, Dtype::kFloat32};
}

bool run(int channels, int height, int width, int radius) {
  std::vector<float> source_values, out_values, amplitude_values, norms(channels, 1.f);
  std::vector<float> scratch(channels * width * (2 * radius + 3));
  std::vector<float2> spectrum(channels * height * (width / 2 + 1), {1.f, 2.f});
  const Planes source = dense(source_values, channels, height, width);
  const Planes out = dense(out_values, channels, height, width);
  const Planes amplitude = dense(amplitude_values, channels, 2 * radius + 1, radius + 1);
  return !segfast_window_amplitude(source, amplitude, scratch.data(), 0, nullptr) &&
         !segfast_swap_window(source, amplitude, out, {8, 1}, scratch.data(), 0, nullptr) &&
         !segfast_swap_spectrum(source, amplitude, norms.data(), {8, 1}, spectrum.data(), 0, nullptr);
}

}  // namespace

int main() {
  // Ragged edges; two groups of frequencies and two strips; more rows than one round of roots.
  if (!(run(2, 7, 10, 1) && run(1, 18, 131, 8) && run(1, 530, 3, 0))) return 1;
  std::puts("ran");
}
