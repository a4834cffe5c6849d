#ifndef TESSERA_BLOCK_H
#define TESSERA_BLOCK_H

// What the kernel in moves.cl is told, for C++ and for OpenCL C.

enum { block_levels = 5, block_terms = 16, block_buffers = 20, block_threads = 256 };
enum { block_sum, block_max, block_min, block_product };
enum { block_signed, block_unsigned, block_float, block_bfloat };

// NOLINTBEGIN(modernize-avoid-c-arrays)

// The words of a block in one of the kernel's buffers.
struct Words {
  long buffer;
  long offset;  // In bytes, as are the strides.
  long strides[block_levels];
};

// A strided block, which gets the combination of some others in their order, or with none the fill. In the table, each
// is followed by the `Words` of those terms, and then by those of its further targets: `block_terms` at most in all.
struct Block {
  long counts[block_levels];  // Of words, the innermost first.
  long words;
  struct Words target;
  unsigned long fill;  // It repeats in a wider word.
  int word_bytes;      // 1, 2, 4, 8 or 16.
  int element_bytes;
  int terms;
  int action;
  int kind;
  int further_targets;
};

// The table starts with one for each block, and one more for the end.
struct BlockEntry {
  int first_task;
  int start;  // Of the `Block` in the table, in units of 8 bytes.
};

struct BlockLaunch {
  int entries;
  int words_of_thread;
};

// NOLINTEND(modernize-avoid-c-arrays)

#endif
