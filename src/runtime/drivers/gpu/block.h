#ifndef TESSERA_BLOCK_H
#define TESSERA_BLOCK_H

// The argument of the kernel in moves.cl, for C++ and for OpenCL C.

enum { block_levels = 5 };
enum { block_copy, block_fill, block_sum, block_max, block_min, block_product };
enum { block_signed, block_unsigned, block_float, block_bfloat };

// NOLINTBEGIN(modernize-avoid-c-arrays)
struct Block {
  long counts[block_levels];  // The innermost first.
  long to[block_levels];      // Strides in bytes, as is `from`.
  long from[block_levels];
  long first;  // The element of the first thread.
  long total;
  unsigned long fill;
  int bytes;  // Of an element: 1, 2, 4 or 8, or for a copy 16.
  int action;
  int kind;
  int unused;
};
// NOLINTEND(modernize-avoid-c-arrays)

#endif
