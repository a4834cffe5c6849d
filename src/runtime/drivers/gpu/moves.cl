// Copies, fills and combines strided blocks, so that a reshard needs no compiler. block.h comes before it.
// OpenCL builds this text; for CUDA and HIP, clang builds it with the library, which then has no function of OpenCL's.

#if defined(__NVPTX__) && defined(TESSERA_PREBUILT)
#define BLOCK_NUMBER __nvvm_read_ptx_sreg_ctaid_x()
#define THREAD_NUMBER __nvvm_read_ptx_sreg_tid_x()
#define SYNC() __syncthreads()
#elif defined(__AMDGCN__) && defined(TESSERA_PREBUILT)
#define BLOCK_NUMBER __builtin_amdgcn_workgroup_id_x()
#define THREAD_NUMBER __builtin_amdgcn_workitem_id_x()
#define SYNC()                                           \
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \
  __builtin_amdgcn_s_barrier();                          \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
#else
#define BLOCK_NUMBER get_group_id(0)
#define THREAD_NUMBER get_local_id(0)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#endif

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef unsigned long Bits;
typedef Bits Word __attribute__((ext_vector_type(2)));
typedef union {
  unsigned bits;
  float value;
} Single;

static Word load(__global const char* from, int bytes) {
  if (bytes == 16) return *(__global const Word*)from;
  Word word = 0;
  if (bytes == 1) word.x = *(__global const unsigned char*)from;
  else if (bytes == 2) word.x = *(__global const unsigned short*)from;
  else if (bytes == 4) word.x = *(__global const unsigned*)from;
  else word.x = *(__global const Bits*)from;
  return word;
}

static void store(__global char* to, int bytes, Word word) {
  if (bytes == 16) *(__global Word*)to = word;
  else if (bytes == 1) *(__global unsigned char*)to = (unsigned char)word.x;
  else if (bytes == 2) *(__global unsigned short*)to = (unsigned short)word.x;
  else if (bytes == 4) *(__global unsigned*)to = (unsigned)word.x;
  else *(__global Bits*)to = word.x;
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

// Of the elements in the first 8 bytes of two words.
static Bits combine_each(Bits a, Bits b, __local const struct Block* block) {
  const int width = 8 * block->element_bytes;
  const Bits mask = ~(Bits)0 >> (64 - width);
  Bits all = 0;
  for (int shift = 0; shift < 64 && shift < 8 * block->word_bytes; shift += width)
    all |= (combine(a >> shift & mask, b >> shift & mask, block->element_bytes, block->action, block->kind) & mask)
           << shift;
  return all;
}

// The commonest sums are spelt out, which takes far fewer instructions.
static Word combine_words(Word a, Word b, __local const struct Block* block) {
  Word all = 0;
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    if (block->action == block_sum && block->kind == block_bfloat) {
#pragma unroll
      for (int shift = 0; shift < 64; shift += 16) {
        const float sum =
            widen((unsigned)(a[part] >> shift), 2, block_bfloat) + widen((unsigned)(b[part] >> shift), 2, block_bfloat);
        all[part] |= (Bits)narrow(sum, 2, block_bfloat) << shift;
      }
    } else if (block->action == block_sum && block->kind == block_float && block->element_bytes == 4) {
#pragma unroll
      for (int shift = 0; shift < 64; shift += 32) {
        const float sum =
            widen((unsigned)(a[part] >> shift), 4, block_float) + widen((unsigned)(b[part] >> shift), 4, block_float);
        all[part] |= (Bits)narrow(sum, 4, block_float) << shift;
      }
    } else {
      all[part] = combine_each(a[part], b[part], block);
    }
  }
  return all;
}

typedef __global char* Buffer;

static Buffer address_in(__local const Buffer* buffers, __local const struct Words* words, const long* index) {
  long offset = words->offset;
#pragma unroll
  for (int level = 0; level < block_levels; ++level) offset += index[level] * words->strides[level];
  return buffers[words->buffer] + offset;
}

// Several terms are on their way at once, since each may be on another GPU.
static Word gather(__local const Buffer* buffers, __local const struct Block* block, const long* index) {
  enum { at_once = 8 };
  __local const struct Words* terms = (__local const struct Words*)(block + 1);
  if (block->terms == 0) return block->fill;
  if (block->terms == 1) return load(address_in(buffers, terms, index), block->word_bytes);
  Word total = 0;
  for (int first = 0; first < block->terms; first += at_once) {
    Word loaded[at_once];
#pragma unroll
    for (int n = 0; n < at_once; ++n)
      loaded[n] =
          first + n < block->terms ? load(address_in(buffers, terms + first + n, index), block->word_bytes) : total;
#pragma nounroll
    for (int term = first; term < first + at_once && term < block->terms; ++term) {
      total = term == 0 ? loaded[0] : combine_words(total, loaded[0], block);
#pragma unroll
      for (int n = 1; n < at_once; ++n) loaded[n - 1] = loaded[n];
    }
  }
  return total;
}

#define EACH_BUFFER(X) \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16) X(17) X(18) X(19)
#define PARAMETER(n) __global char *buffer##n,
#define KEEP(n) buffers[n] = buffer##n;

// Each task moves a part of one block of the table.
__kernel void move(EACH_BUFFER(PARAMETER) __global const long* table, struct BlockLaunch launch) {
  __local Buffer buffers[block_buffers];
  enum { held_words = (sizeof(struct Block) + block_terms * sizeof(struct Words)) / sizeof(long) };
  __local long held[held_words];
  __global const struct BlockEntry* entry = (__global const struct BlockEntry*)table;
  const int task = BLOCK_NUMBER;
  const int thread = THREAD_NUMBER;
  for (int count = launch.entries; count > 1; count -= count / 2) {
    if (entry[count / 2].first_task <= task) entry += count / 2;
  }
  if (thread < held_words) held[thread] = thread < entry[1].start - entry->start ? table[entry->start + thread] : 0;
  if (thread == 0) {
    EACH_BUFFER(KEEP)
  }
  SYNC();

  __local const struct Block* block = (__local const struct Block*)held;
  const long first = (long)(task - entry->first_task) * launch.words_of_thread * block_threads + thread;
  for (int turn = 0; turn < launch.words_of_thread && first + turn * block_threads < block->words; ++turn) {
    long rest = first + turn * block_threads;
    long index[block_levels];
#pragma unroll
    for (int level = 0; level < block_levels; ++level) {
      const long outer = rest < block->counts[level] ? 0 : rest / block->counts[level];
      index[level] = rest - outer * block->counts[level];
      rest = outer;
    }
    const Word word = gather(buffers, block, index);
    store(address_in(buffers, &block->target, index), block->word_bytes, word);
    __local const struct Words* further = (__local const struct Words*)(block + 1) + block->terms;
#pragma nounroll
    for (int n = 0; n < block->further_targets; ++n)
      store(address_in(buffers, further + n, index), block->word_bytes, word);
  }
}
