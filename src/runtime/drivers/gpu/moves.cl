// Copies, fills and combines strided blocks, so that a reshard needs no compiler. block.h comes before it.
// OpenCL builds this text; for CUDA and HIP, clang builds it with the library. It uses no function of OpenCL's.

#if defined(__NVPTX__) && defined(TESSERA_PREBUILT)
#define BLOCK_NUMBER __nvvm_read_ptx_sreg_ctaid_x()
#define THREAD_NUMBER __nvvm_read_ptx_sreg_tid_x()
#elif defined(__AMDGCN__) && defined(TESSERA_PREBUILT)
#define BLOCK_NUMBER __builtin_amdgcn_workgroup_id_x()
#define THREAD_NUMBER __builtin_amdgcn_workitem_id_x()
#else
#define BLOCK_NUMBER get_group_id(0)
#define THREAD_NUMBER get_local_id(0)
#endif

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef unsigned long Bits;
typedef unsigned Quad __attribute__((vector_size(16)));
typedef union {
  unsigned bits;
  float value;
} Single;

static Bits load(__global const char* from, int bytes) {
  if (bytes == 1) return *(__global const unsigned char*)from;
  if (bytes == 2) return *(__global const unsigned short*)from;
  return bytes == 4 ? *(__global const unsigned*)from : *(__global const Bits*)from;
}

static void store(__global char* to, int bytes, Bits bits) {
  if (bytes == 1) *(__global unsigned char*)to = (unsigned char)bits;
  else if (bytes == 2) *(__global unsigned short*)to = (unsigned short)bits;
  else if (bytes == 4) *(__global unsigned*)to = (unsigned)bits;
  else *(__global Bits*)to = bits;
}

static float widen(unsigned bits, int bytes, int kind) {
  Single x = {kind == block_bfloat ? bits << 16 : bits};
  if (bytes == 4 || kind == block_bfloat) return x.value;
  const unsigned magnitude = bits & 0x7FFF;
  x.bits = (magnitude << 13) + (magnitude >= 0x7C00 ? 0x70000000 : 0x38000000);
  if (magnitude < 0x400) x.value = (float)magnitude * 0x1p-24F;
  x.bits |= (bits & 0x8000) << 16;
  return x.value;
}

// Rounds to the nearest, ties to even.
static unsigned narrow(float value, int bytes, int kind) {
  Single x;
  x.value = value;
  if (bytes == 4) return x.bits;
  if (kind == block_bfloat) return (value != value ? x.bits | 0x400000 : x.bits + 0x7FFF + (x.bits >> 16 & 1)) >> 16;
  const unsigned sign = x.bits >> 16 & 0x8000;
  x.bits &= 0x7FFFFFFF;
  if (x.bits >= 0x47800000) return sign | (value != value ? 0x7E00 : 0x7C00);
  if (x.bits >= 0x38800000) return sign | (x.bits - 0x38000000 + 0xFFF + (x.bits >> 13 & 1)) >> 13;
  x.value += 0.5F;
  return sign | (x.bits - 0x3F000000);
}

// Whether the maximum or the minimum of two floats is the first. NaN wins, and 0 is above -0.
#define KEEPS(action, a, b, negative) \
  ((a) == (b) ? (negative) != ((action) == block_max) : (a) != (a) || ((action) == block_max ? (a) > (b) : (a) < (b)))

static Bits combine(Bits a, Bits b, int bytes, int action, int kind) {
  const Bits sign = (Bits)1 << (8 * bytes - 1);
  if (kind == block_signed || kind == block_unsigned) {
    const Bits flip = kind == block_signed ? sign : 0;
    if (action == block_sum || action == block_product) return action == block_sum ? a + b : a * b;
    return ((a ^ flip) > (b ^ flip)) == (action == block_max) ? a : b;
  }
#ifdef cl_khr_fp64
  if (bytes == 8) {
    union {
      Bits bits;
      double value;
    } x = {a}, y = {b};
    if (action == block_max || action == block_min) return KEEPS(action, x.value, y.value, a >= sign) ? a : b;
    x.value = action == block_sum ? x.value + y.value : x.value * y.value;
    return x.bits;
  }
#endif
  const float x = widen((unsigned)a, bytes, kind);
  const float y = widen((unsigned)b, bytes, kind);
  if (action == block_max || action == block_min) return KEEPS(action, x, y, a >= sign) ? a : b;
  return narrow(action == block_sum ? x + y : x * y, bytes, kind);
}

// Blocks have 256 threads, and each thread moves one element.
__kernel void move(__global char* to, __global const char* from, struct Block block) {
  long rest = block.first + (long)BLOCK_NUMBER * 256 + THREAD_NUMBER;
  if (rest >= block.total) return;
#pragma unroll
  for (int level = 0; level < block_levels; ++level) {
    const long count = block.counts[level];
    const long outer = rest < count ? 0 : rest / count;
    to += (rest - outer * count) * block.to[level];
    from += (rest - outer * count) * block.from[level];
    rest = outer;
  }
  if (block.bytes == 16) {
    *(__global Quad*)to = *(__global const Quad*)from;
    return;
  }
  Bits bits = block.action == block_fill ? block.fill : load(from, block.bytes);
  if (block.action > block_fill) bits = combine(load(to, block.bytes), bits, block.bytes, block.action, block.kind);
  store(to, block.bytes, bits);
}
