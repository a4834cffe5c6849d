#pragma once

// Matrices that are spread over the registers of a warp, and their product.

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {

/// Doubles hold the elements of every type, and sums of products of bytes, exactly.
class Matrix {
public:
  Matrix(int rows, int columns) : rows_(rows), columns_(columns), elements_(static_cast<std::size_t>(rows) * columns) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  double& at(int row, int column) { return elements_[row * columns_ + column]; }
  const double& at(int row, int column) const { return elements_[row * columns_ + column]; }

  /// Adds `scale` times the product of `a` and the transpose of `b`, and returns the flops of that.
  int64_t add_product(const Matrix& a, const Matrix& b, double scale = 1);

private:
  int rows_;
  int columns_;
  std::vector<double> elements_;
};

struct Shape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// The elements that each lane holds in some registers, the first in the lowest bits of the first.
struct Fragment {
  /// The row and the column of a lane's element with the given number.
  using Place = std::function<std::pair<int, int>(int lane, int element)>;

  Regs regs;
  Type type;
  int rows;
  int columns;
  Place place;

  int per_register() const { return std::max(32 / type.bits, 1); }
  bool fits(int lanes) const { return std::ssize(regs) * per_register() * lanes == int64_t{rows} * columns; }
  Matrix read(Warp& warp) const;
  /// Integers wrap, unless they `saturate`.
  void write(Warp& warp, const Matrix& matrix, bool saturate = false) const;
};

// NVIDIA's layouts. A quad of lanes shares a row, and holds 16 bytes of it in each register.
Fragment nvidia_operand(Regs regs, Type type, int rows, int depth);
Fragment nvidia_sums(Regs regs, Type type, int rows, int columns);

/// Takes a modifier such as `m16n8k16`.
Shape take_shape(Line& line);

/// `d = a * b + c`, at once, by the whole warp. `b` is transposed.
Instruction warp_product(Line& line, const Fragment& d, const Fragment& a, const Fragment& b, const Fragment& c,
                         bool saturates = false);

}  // namespace simulator::ptx
