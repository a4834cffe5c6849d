#include "simulator/ptx/ops/fragments.hpp"

#include <cstdio>

namespace simulator::ptx {
namespace {

constexpr int quad = 4;
constexpr int quads = 8;

/// Registers go down the rows first, and then along the depth.
Fragment::Place operand_place(Type type, int rows) {
  return [per = std::max(32 / type.bits, 1), row_groups = rows / quads](int lane, int element) {
    const int reg = element / per;
    return std::pair(lane / quad + reg % row_groups * quads,
                     (reg / row_groups * quad + lane % quad) * per + element % per);
  };
}

}  // namespace

int64_t Matrix::add_product(const Matrix& a, const Matrix& b, double scale) {
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < columns_; ++column) {
      const double* left = &a.at(row, 0);
      at(row, column) += scale * std::transform_reduce(left, left + a.columns(), &b.at(column, 0), 0.0);
    }
  }
  return int64_t{2} * rows_ * columns_ * a.columns();
}

Matrix Fragment::read(Warp& warp) const {
  Matrix matrix(rows, columns);
  const int per = per_register();
  for (int element = 0; element < std::ssize(regs) * per; ++element) {
    const Bits* values = warp[regs[element / per]];
    for (int lane = 0; lane < warp.lanes; ++lane) {
      const auto [row, column] = place(lane, element);
      matrix.at(row, column) = type.to_double(values[lane] >> element % per * type.bits);
    }
  }
  return matrix;
}

void Fragment::write(Warp& warp, const Matrix& matrix, bool saturate) const {
  const int per = per_register();
  for (int element = 0; element < std::ssize(regs) * per; ++element) {
    Bits* values = warp[regs[element / per]];
    for (int lane = 0; lane < warp.lanes; ++lane) {
      const auto [row, column] = place(lane, element);
      const double value =
          saturate ? std::clamp<double>(matrix.at(row, column), INT32_MIN, INT32_MAX) : matrix.at(row, column);
      const Bits bits = type.is_float() ? type.from_double(value) : static_cast<Bits>(static_cast<int64_t>(value));
      values[lane] = element % per == 0 ? bits : values[lane] | bits << type.bits;
    }
  }
}

Fragment nvidia_operand(Regs regs, Type type, int rows, int depth) {
  return {std::move(regs), type, rows, depth, operand_place(type, rows)};
}

/// Whatever their type, sums lie as an operand of 16 bits does.
Fragment nvidia_sums(Regs regs, Type type, int rows, int columns) {
  return {std::move(regs), type, rows, columns, operand_place(f16, rows)};
}

Shape take_shape(Line& line) {
  Shape shape;
  const std::string text(line.take_next());
  line.need(std::sscanf(text.c_str(), "m%dn%dk%d", &shape.m, &shape.n, &shape.k) == 3);
  return shape;
}

Instruction warp_product(Line& line, const Fragment& d, const Fragment& a, const Fragment& b, const Fragment& c,
                         bool saturates) {
  for (const Fragment* fragment : {&d, &a, &b, &c}) line.need(fragment->fits(line.kernel().lanes));
  const auto multiply = [=](Warp& warp, Mask /*lanes*/) {
    Matrix sums = c.read(warp);
    warp.block.counts.tensor_flops += sums.add_product(a.read(warp), b.read(warp));
    d.write(warp, sums, saturates);
  };
  return {multiply, Instruction::Flow::together};
}

}  // namespace simulator::ptx
