#pragma once

// No later pass knows complex numbers, floats of 8 bits or integers of 4. Other types stand in for them.

#include <tessera/ir/program.hpp>

namespace tessera::detail {

constexpr bool has_stand_in(DType dtype) { return is_complex(dtype) || is_byte_float(dtype) || is_packed(dtype); }

/// The real type, the bits of a float as u8, or a whole byte.
constexpr DType stand_in(DType dtype) { return is_byte_float(dtype) ? u8 : unpacked_type(real_type(dtype)); }

/// The same arrays in their stand-ins. The parts of complex numbers lie along one more dimension, as they do in memory.
TensorType stand_in(const TensorType& type);
Layout stand_in(const Layout& layout, DType dtype);
Port stand_in(const Port& port);
/// The reverse, for arrays of `dtype`.
ArraySpec declared(const ArraySpec& spec, DType dtype);

/// Gives a program and its ports their stand-ins. Inside, a complex array becomes two.
void lower_types(Program& program);

/// Gives the ports of a per-device program the types that they had in `original` again. Its graph stays as it is.
void declare_ports(Program& program, const Program& original);

/// Gives those ports the types of their buffers. Returns the graph that then packs and unpacks integers of 4 bits, if
/// there are any.
std::optional<Graph> store_ports(Program& program);

}  // namespace tessera::detail
