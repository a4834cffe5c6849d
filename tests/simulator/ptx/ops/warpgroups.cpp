// `wgmma`. Each of a group's four warps makes its own 16 rows, when it waits for them.

#include "simulator/ptx/ops/fragments.hpp"

namespace simulator::ptx {
namespace {

constexpr int warp_rows = 16;
constexpr int chunk_bytes = 16;
constexpr int depth_bytes = 32;
constexpr int core_rows = 8;

/// Some rows of an operand in shared memory, as a descriptor gives them.
class SharedOperand {
public:
  /// Unless it is `transposed`, a chunk of 16 bytes runs along the depth.
  SharedOperand(Bits descriptor, Type type, Interval rows, bool transposed)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        span_(std::array{chunk_bytes, 128, 64, 32}[descriptor >> 62]),
        type_(type),
        rows_(rows),
        transposed_(transposed) {
    require((descriptor >> 49 & 7) == 0, "a descriptor's base offset is not simulated");
  }

  /// Visits the address of each chunk, with the row and the depth of its first element.
  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const int per_chunk = chunk_bytes / type_.bytes();
    for (auto row = static_cast<int>(rows_.begin); row < rows_.end; row += transposed_ ? per_chunk : 1) {
      for (int k = 0; k < depth(); k += transposed_ ? 1 : per_chunk)
        visit(window::shared + swizzled(start_ + offset(row, k)), static_cast<int>(row - rows_.begin), k);
    }
  }

  /// The product may read it at once, so it must be there, and ordinary stores must have passed a proxy fence.
  void check_ready(Warp& warp) const {
    Block& block = warp.block;
    for_each_chunk([&](Address address, int /*row*/, int /*k*/) {
      block.spaces.access(address, chunk_bytes, Use::read, stamp_of(warp));
      for (const Cell& cell : block.spaces.find(address, chunk_bytes, 0).cells) {
        const Warp& writer = block.warps()[cell.write.thread / warp.lanes];
        if (cell.write.how != Stamp::How::async_copy &&
            cell.write.time >= std::max(writer.last_proxy_fence, warp.last_proxy_fence))
          block.spaces.refuse(status::launch_failed, "wgmma reads a store that no fence.proxy.async has followed",
                              address);
      }
    });
  }

  /// It must not have changed since the product was `issued`.
  Matrix read(Warp& warp, Time issued) const {
    Spaces& spaces = warp.block.spaces;
    Matrix matrix(static_cast<int>(rows_.size()), depth());
    for_each_chunk([&](Address address, int row, int k) {
      for (const Cell& cell : spaces.find(address, chunk_bytes, 0).cells) {
        if (cell.write.time >= issued)
          spaces.refuse(status::launch_failed, "a race of a write with a wgmma that nobody had waited for", address);
      }
      const std::byte* data = spaces.access(address, chunk_bytes, Use::read, stamp_of(warp));
      for (int n = 0; n < chunk_bytes / type_.bytes(); ++n, data += type_.bytes()) {
        (transposed_ ? matrix.at(row + n, k) : matrix.at(row, k + n)) = type_.to_double(type_.load(data));
      }
    });
    return matrix;
  }

private:
  static int field(Bits descriptor, int shift) { return static_cast<int>(descriptor >> shift & 0x3FFF) * chunk_bytes; }

  static Stamp stamp_of(const Warp& warp) {
    Stamp stamp = warp.block.order.stamp(warp.thread(0), Stamp::How::plain);
    stamp.who = Stamp::Who::warp;
    return stamp;
  }

  int depth() const { return depth_bytes / type_.bytes(); }

  /// The manual's canonical layouts. Eight lines of `span_` bytes lie together.
  int offset(int row, int k) const {
    const int line = transposed_ ? k : row;
    const int along = (transposed_ ? row : k) * type_.bytes();
    const bool swaps_steps = transposed_ && span_ == chunk_bytes;
    const int step_along = swaps_steps ? stride_ : leading_;
    const int step_across = swaps_steps ? leading_ : stride_;
    return along / span_ * step_along + along % span_ + line / core_rows * step_across + line % core_rows * span_;
  }

  int swizzled(int address) const { return address ^ (address >> 3 & (span_ - chunk_bytes)); }

  int start_;
  int leading_;
  int stride_;
  int span_;  ///< The bytes within which chunks change places.
  Type type_;
  Interval rows_;
  bool transposed_;
};

struct Product {
  Fragment sums;
  std::optional<Fragment> a_in_registers;
  Reg a_descriptor{};
  Reg b_descriptor{};
  Reg keeps_sums{};
  Type a_type;
  Type b_type;
  double scale = 1;
  bool transposes_a = false;
  bool transposes_b = false;
  bool saturates = false;

  void count_writes(Warp& warp, int more) const {
    for (const Reg reg : sums.regs) warp.products_into[static_cast<std::size_t>(reg)] += more;
  }

  void issue(Warp& warp) const {
    if (!warp.has_product_fence) throw Fault(status::launch_failed, "there is no wgmma.fence before the first wgmma");
    require(warp.block.warps().size() % group_warps == 0, "wgmma needs whole groups of four warps");
    const int first = warp.number % group_warps * warp_rows;
    std::optional<SharedOperand> a;
    if (!a_in_registers) a.emplace(warp[a_descriptor][0], a_type, Interval{first, first + warp_rows}, transposes_a);
    const SharedOperand b(warp[b_descriptor][0], b_type, {0, sums.columns}, transposes_b);
    if (a) a->check_ready(warp);
    b.check_ready(warp);

    if (a_in_registers) warp.refuse_unfinished_sums(a_in_registers->regs);
    // PTX's registers are virtual: `ptxas` keeps the operand in place if the code goes on to reuse their names.
    const std::optional<Matrix> given = a_in_registers ? std::optional(a_in_registers->read(warp)) : std::nullopt;
    const bool keeps = (warp[keeps_sums][0] & 1) != 0;
    ++warp.products_issued;
    count_writes(warp, 1);
    warp.products.add([=, this, &warp, issued = warp.block.order.tick()] {
      Matrix total = keeps ? sums.read(warp) : Matrix(sums.rows, sums.columns);
      warp.block.counts.tensor_flops +=
          total.add_product(a ? a->read(warp, issued) : *given, b.read(warp, issued), scale);
      sums.write(warp, total, saturates);
      count_writes(warp, -1);
    });
  }
};

Action multiply(Line& line) {
  const bool saturates = line.take("satfinite");
  const Shape shape = take_shape(line);
  const Type sum_type = line.take_type();
  Product product{.sums = nvidia_sums(line.regs(0), sum_type, warp_rows, shape.n),
                  .b_descriptor = line.reg(2),
                  .keeps_sums = line.reg(3),
                  .a_type = line.take_type(),
                  .b_type = line.take_type(),
                  .saturates = saturates};
  const int lanes = line.kernel().lanes;
  line.need(shape.m == group_warps * warp_rows && shape.k * product.a_type.bytes() == depth_bytes &&
            product.a_type.bits == product.b_type.bits && product.sums.fits(lanes));
  if (line.operand(1).items.empty()) product.a_descriptor = line.reg(1);
  else
    line.need(
        product.a_in_registers.emplace(nvidia_operand(line.regs(1), product.a_type, warp_rows, shape.k)).fits(lanes));

  if (product.a_type.is_float()) product.scale = static_cast<double>(line.integer(4) * line.integer(5));
  if (product.a_type.bits == 16) {
    product.transposes_a = !product.a_in_registers && line.integer(6) != 0;
    product.transposes_b = line.integer(product.a_in_registers ? 6 : 7) != 0;
  }
  return [product](Warp& warp, Mask /*lanes*/) { product.issue(warp); };
}

Action action_of(Line& line) {
  if (line.take("fence")) return [](Warp& warp, Mask /*lanes*/) { warp.has_product_fence = true; };
  if (line.take("commit_group")) return [](Warp& warp, Mask /*lanes*/) { warp.products.commit(); };
  if (line.take("wait_group"))
    return [allowed = line.integer(0)](Warp& warp, Mask /*lanes*/) { warp.products.wait(allowed); };
  line.need(line.take("mma_async"));
  return multiply(line);
}

Instruction warpgroup(Line& line) {
  line.need(line.module().target == 90 && line.module().is_for_target_alone && line.take("sync") &&
            line.take("aligned"));
  return {action_of(line), Instruction::Flow::together};
}

}  // namespace

Decoders warpgroup_ops() { return {{"wgmma", warpgroup}}; }

}  // namespace simulator::ptx
