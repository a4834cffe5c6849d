// Atomics and fences.

#include "simulator/ptx/ops/access.hpp"

namespace simulator::ptx {
namespace {

/// The new value, from the old one and the operands.
using Update = std::function<Bits(Bits old, Bits b, Bits c)>;

Update float_sum(Type type, bool flushes) {
  const auto flushed = [least = flushes ? std::numeric_limits<float>::min() : 0](double x) {
    return std::abs(x) < least ? std::copysign(0.0, x) : x;
  };
  const auto part = [=](Bits a, Bits b) {
    return type.from_double(flushed(flushed(type.to_double(a)) + flushed(type.to_double(b))));
  };
  return [=](Bits old, Bits b, Bits /*c*/) { return type.by_parts(part, old, b); };
}

Update update_of(Line& line, Type type, bool is_shared) {
  if (type.is_float()) {
    line.need(line.take("add"));
    line.take("noftz");
    return float_sum(type, /*flushes=*/type == f32 && !is_shared);
  }
  if (line.take("add")) return [](Bits old, Bits b, Bits /*c*/) { return old + b; };
  if (line.take("and")) return [](Bits old, Bits b, Bits /*c*/) { return old & b; };
  if (line.take("or")) return [](Bits old, Bits b, Bits /*c*/) { return old | b; };
  if (line.take("xor")) return [](Bits old, Bits b, Bits /*c*/) { return old ^ b; };
  if (line.take("exch")) return [](Bits /*old*/, Bits b, Bits /*c*/) { return b; };
  if (line.take("min")) return [=](Bits old, Bits b, Bits /*c*/) { return type.is_less(old, b) ? old : b; };
  if (line.take("max")) return [=](Bits old, Bits b, Bits /*c*/) { return type.is_less(old, b) ? b : old; };
  if (line.take("inc")) return [=](Bits old, Bits b, Bits /*c*/) { return type.is_less(old, b) ? old + 1 : 0; };
  if (line.take("dec"))
    return [=](Bits old, Bits b, Bits /*c*/) { return old == 0 || type.is_less(b, old) ? b : old - 1; };
  line.need(line.take("cas"));
  return [=](Bits old, Bits b, Bits c) { return old == (b & type.mask()) ? c : old; };
}

Instruction atomic(Line& line) {
  const std::size_t first = line.name() == "atom" ? 1 : 0;
  const Access access(line, first, first + 1);
  const Regs results = first == 1 ? line.regs(0) : Regs(access.regs.size(), special::sink);
  if (line.has("cas")) *access.is_swapped = true;
  const Reg third = line.has("cas") ? line.reg(3) : special::sink;
  const Update update = update_of(line, access.type, access.pointer.is_shared);
  line.need(results.size() == access.regs.size());
  return {[=, bytes = access.type.bytes()](Warp& warp, Mask lanes) {
    access.run(warp, lanes, Use::update, [&](int lane, std::byte* data) {
      for (std::size_t n = 0; n < results.size(); ++n, data += bytes) {
        const Bits old = access.type.load(data);
        const Bits updated = update(old, warp[access.regs[n]][lane], warp[third][lane]);
        std::memcpy(data, &updated, bytes);
        warp[results[n]][lane] = old;
      }
    });
  }};
}

Instruction fence(Line& line) {
  if (line.take("proxy")) {
    line.need(line.take("async"));
    line.take_shared_space();
    return {[](Warp& warp, Mask /*lanes*/) { warp.last_proxy_fence = warp.block.order.tick(); }};
  }
  Semantics semantics(line);
  if (!semantics.acquires && !semantics.releases) semantics.acquires = semantics.releases = true;
  return {[=](Warp& warp, Mask /*lanes*/) { semantics.apply(warp); }};
}

}  // namespace

Decoders atomic_ops() { return {{"atom", atomic}, {"fence", fence}, {"membar", fence}, {"red", atomic}}; }

}  // namespace simulator::ptx
