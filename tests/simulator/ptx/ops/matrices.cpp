// The tensor cores of one warp: `mma`, and the loads and stores that feed it.

#include "simulator/ptx/ops/fragments.hpp"

namespace simulator::ptx {
namespace {

constexpr int side = 8;
constexpr int row_bytes = 16;

Instruction multiply(Line& line) {
  line.need(line.take("sync") && line.take("aligned") && line.take("row") && line.take("col"));
  const bool saturates = line.take("satfinite");
  const Shape shape = take_shape(line);
  const Type d = line.take_type();
  const Type a = line.take_type();
  const Type b = line.take_type();
  const Type c = line.take_type();
  const bool is_small = shape.m == side && (a == f64 ? shape.k == 4 : a.bits == 8 && shape.k == 16);
  const bool has_depth =
      a == f64 ? contains(std::array{4, 8, 16}, shape.k) : contains(std::array{128, 256}, shape.k * a.bits);
  const bool is_large = shape.m == 2 * side && has_depth;
  line.need(shape.n == side && a.bits == b.bits && (is_small || is_large));
  return warp_product(
      line, nvidia_sums(line.regs(0), d, shape.m, shape.n), nvidia_operand(line.regs(1), a, shape.m, shape.k),
      nvidia_operand(line.regs(2), b, shape.n, shape.k), nvidia_sums(line.regs(3, c), c, shape.m, shape.n), saturates);
}

/// Each register is a matrix of 8 by 8 halves, and 8 lanes give the addresses of its rows.
Instruction move_matrices(Line& line) {
  const bool stores = line.name() == "stmatrix";
  const bool transposes = line.take("trans");
  const Pointer pointer = line.pointer(stores ? 0 : 1, line.take_shared_space());
  const Regs regs = line.regs(stores ? 1 : 0);
  line.need(line.take("sync") && line.take("aligned") && line.take("m8n8") && line.take("b16"));
  line.need(regs.size() != 3 && regs.size() <= 4 && line.take(formatted("x{}", regs.size())));
  line.need(!stores || line.module().target >= 90);
  const Use use = stores ? Use::write : Use::read;
  const auto move = [=](Warp& warp, Mask /*lanes*/) {
    Block& block = warp.block;
    Addresses addresses;
    std::array<std::byte*, 4 * side> rows{};
    const Mask givers = (Mask{1} << side * regs.size()) - 1;
    warp.for_each(givers, [&](int lane) {
      addresses[lane] = pointer.generic(warp[pointer.base][lane]);
      rows[lane] =
          block.spaces.access(addresses[lane], row_bytes, use, block.order.stamp(warp.thread(lane), Stamp::How::plain));
    });
    block.count(addresses, givers, row_bytes, use);

    for (std::size_t matrix = 0; matrix < regs.size(); ++matrix) {
      for (int element = 0; element < side * side; ++element) {
        const int row = transposes ? element % side : element / side;
        const int column = transposes ? element / side : element % side;
        std::byte* in_memory = rows[matrix * side + row] + column * sizeof(std::uint16_t);
        std::byte* in_register =
            reinterpret_cast<std::byte*>(&warp[regs[matrix]][element / 2]) + element % 2 * sizeof(std::uint16_t);
        std::memcpy(stores ? in_memory : in_register, stores ? in_register : in_memory, sizeof(std::uint16_t));
      }
    }
  };
  return {move, Instruction::Flow::together};
}

}  // namespace

Decoders matrix_ops() { return {{"ldmatrix", move_matrices}, {"mma", multiply}, {"stmatrix", move_matrices}}; }

}  // namespace simulator::ptx
