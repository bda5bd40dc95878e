// The tuner's own kernels: test data, comparison, and markers for the timers. Any architecture.

namespace {

/// In the order of wavetune::DataType.
enum Type { kBf16, kFp16, kFp32, kInt32, kFp8 };

__device__ long long first_index() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ long long grid_threads() { return static_cast<long long>(gridDim.x) * blockDim.x; }

__device__ float from_half(unsigned short bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ unsigned short to_half(float value) {
  unsigned short bits = 0;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ double read_element(const void* data, int type, long long i) {
  if (type == kFp32) return static_cast<const float*>(data)[i];
  if (type == kInt32) return static_cast<const int*>(data)[i];
  if (type == kFp8) {
    // With its bits moved up, an e4m3 number is an fp16 of 1 / 256 its size.
    const int byte = static_cast<const unsigned char*>(data)[i];
    const auto half = static_cast<unsigned short>((byte & 0x80) << 8 | (byte & 0x7f) << 7);
    return (byte & 0x7f) == 0x7f ? __int_as_float(-1) : 256 * from_half(half);
  }
  const unsigned short bits = static_cast<const unsigned short*>(data)[i];
  return type == kFp16 ? from_half(bits) : __uint_as_float(static_cast<unsigned>(bits) << 16);
}

__device__ void write_element(void* data, int type, long long i, float value) {
  if (type == kFp32) {
    static_cast<float*>(data)[i] = value;
  } else if (type == kInt32) {
    static_cast<int*>(data)[i] = static_cast<int>(value * 100);
  } else if (type == kFp8) {
    const int half = to_half(value / 256) + 0x40;
    static_cast<unsigned char*>(data)[i] = (half >> 8 & 0x80) | (half >> 7 & 0x7f);
  } else {
    static_cast<unsigned short*>(data)[i] =
        type == kFp16 ? to_half(value) : (__float_as_uint(value) + 0x8000) >> 16;
  }
}

__device__ unsigned long long now_ns() {
  unsigned long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void idle_until(unsigned long long time_ns) {
  while (now_ns() < time_ns) __nanosleep(200);
}

}  // namespace

/// Standard normal values (times 100 for integers), by hashing the index.
extern "C" __global__ void wavetune_fill(void* data, int type, long long elements,
                                         unsigned long long seed) {
  for (long long i = first_index(); i < elements; i += grid_threads()) {
    unsigned long long z = (i + 1) * 0x9e3779b97f4a7c15ULL + seed;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
    z ^= z >> 31;
    const float radius = sqrtf(fabsf(2 * __logf(((z >> 40) + 1) * 0x1p-24F)));
    write_element(data, type, i, radius * __cosf((z & 0xffffff) * 0x1p-24F * 6.2831853F));
  }
}

/// Lowers *first_wrong to the index of the first element that is out of tolerance, or of the first
/// of the `guard_bytes` after the array that is no longer poisoned (counted on from `elements`).
extern "C" __global__ void wavetune_compare(const void* got, int type, const double* expected,
                                            long long elements, double relative, double absolute,
                                            const unsigned char* guard, long long guard_bytes,
                                            unsigned long long* first_wrong) {
  for (long long i = first_index(); i < elements + guard_bytes; i += grid_threads()) {
    bool right = false;
    if (i < elements) {
      const double value = read_element(got, type, i);
      right = value == expected[i] ||
              fabs(value - expected[i]) <= relative * fabs(expected[i]) + absolute;
    } else {
      right = guard[i - elements] == 0xff;
    }
    if (!right) atomicMin(first_wrong, static_cast<unsigned long long>(i));
  }
}

/// Separates one timed call from the next, and idles for as long as the last one ran beyond
/// `grace_ns`. `*last_ns` is when the marker before this one ended. `*reached` is in the host's
/// memory, which can still be read after a fault.
extern "C" __global__ void wavetune_marker(unsigned long long* last_ns, unsigned long long grace_ns,
                                           volatile unsigned long long* reached,
                                           unsigned long long serial) {
  const unsigned long long start_ns = now_ns();
  *reached = serial;
  __threadfence_system();
  const unsigned long long busy_ns = start_ns - *last_ns;
  if (busy_ns > grace_ns) idle_until(start_ns + busy_ns - grace_ns);
  *last_ns = now_ns();
}

/// As the marker, between two chains of calls.
extern "C" __global__ void wavetune_stamp(unsigned long long* end_ns, unsigned long long* start_ns,
                                          volatile unsigned long long* reached,
                                          unsigned long long serial) {
  const unsigned long long before_ns = now_ns();
  if (end_ns != nullptr) *end_ns = before_ns;
  if (start_ns == nullptr) return;
  *reached = serial;
  __threadfence_system();
  *start_ns = now_ns();
}

/// Holds the stream for a time, so that the host can queue work ahead of the GPU.
extern "C" __global__ void wavetune_hold(unsigned long long nanoseconds) {
  idle_until(now_ns() + nanoseconds);
}
