// Kernels for gfx942 that multiply row-major matrices on one wave, with the layouts of AMD's CDNA 3 manual.

typedef float Float4 __attribute__((ext_vector_type(4)));
typedef float Float16 __attribute__((ext_vector_type(16)));
typedef int Int4 __attribute__((ext_vector_type(4)));
typedef _Float16 Half4 __attribute__((ext_vector_type(4)));

// [32, 8] by [8, 32].
__kernel void halves(__global const int* a, __global const int* b, __global int* d) {
  const int lane = __builtin_amdgcn_workitem_id_x();
  Half4 left;
  Half4 right;
  for (int n = 0; n < 4; ++n) {
    left[n] = a[lane % 32 * 8 + lane / 32 * 4 + n];
    right[n] = b[(lane / 32 * 4 + n) * 32 + lane % 32];
  }
  const Float16 sums = __builtin_amdgcn_mfma_f32_32x32x8f16(left, right, (Float16)1, 0, 0, 0);
  for (int n = 0; n < 16; ++n) d[(n / 4 * 8 + lane / 32 * 4 + n % 4) * 32 + lane % 32] = (int)sums[n];
}

// [16, 4] by [4, 16].
__kernel void singles(__global const int* a, __global const int* b, __global int* d) {
  const int lane = __builtin_amdgcn_workitem_id_x();
  const Float4 sums = __builtin_amdgcn_mfma_f32_16x16x4f32(a[lane % 16 * 4 + lane / 16], b[lane], (Float4)1, 0, 0, 0);
  for (int n = 0; n < 4; ++n) d[(lane / 16 * 4 + n) * 16 + lane % 16] = (int)sums[n];
}

// [16, 32] by [32, 16].
__kernel void bytes(__global const int* a, __global const int* b, __global int* d) {
  const int lane = __builtin_amdgcn_workitem_id_x();
  long left = 0;
  long right = 0;
  for (int n = 0; n < 8; ++n) {
    left |= (a[lane % 16 * 32 + lane / 16 * 8 + n] & 0xFFL) << 8 * n;
    right |= (b[(lane / 16 * 8 + n) * 16 + lane % 16] & 0xFFL) << 8 * n;
  }
  const Int4 sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(left, right, (Int4)1, 0, 0, 0);
  for (int n = 0; n < 4; ++n) d[(lane / 16 * 4 + n) * 16 + lane % 16] = sums[n];
}

// Shifts the first three rows of 16 by two lanes, and swaps neighbouring rows.
__kernel void neighbours(__global const int* a, __global const int* b, __global int* d) {
  const int lane = __builtin_amdgcn_workitem_id_x();
  d[lane] = __builtin_amdgcn_update_dpp(-1, a[lane], 0x112, 0x7, 0xF, false);
  d[64 + lane] = __builtin_amdgcn_ds_swizzle(b[lane], 0x401F);
}

// Two waves swap values through shared memory with no barrier.
__kernel void racing(__global const int* a, __global const int* b, __global int* d) {
  __local int values[128];
  const int thread = __builtin_amdgcn_workitem_id_x();
  values[thread] = a[thread];
  __builtin_amdgcn_s_barrier();
  values[thread] = values[thread ^ 64] + b[thread];
  __builtin_amdgcn_s_barrier();
  d[thread] = values[thread ^ 1];
}
