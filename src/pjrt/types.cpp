#include "pjrt/types.hpp"

namespace tessera::pjrt {
namespace {

struct ElementType {
  DType dtype;
  PJRT_Buffer_Type element;
  std::int64_t in_hlo;
};

constexpr auto element_types = std::to_array<ElementType>({
    {i1, PJRT_Buffer_Type_PRED, 1},          {i4, PJRT_Buffer_Type_S4, 21},   {i8, PJRT_Buffer_Type_S8, 2},
    {i16, PJRT_Buffer_Type_S16, 3},          {i32, PJRT_Buffer_Type_S32, 4},  {i64, PJRT_Buffer_Type_S64, 5},
    {u4, PJRT_Buffer_Type_U4, 22},           {u8, PJRT_Buffer_Type_U8, 6},    {u16, PJRT_Buffer_Type_U16, 7},
    {u32, PJRT_Buffer_Type_U32, 8},          {u64, PJRT_Buffer_Type_U64, 9},  {f8E4M3FN, PJRT_Buffer_Type_F8E4M3FN, 20},
    {f8E5M2, PJRT_Buffer_Type_F8E5M2, 19},   {f16, PJRT_Buffer_Type_F16, 10}, {bf16, PJRT_Buffer_Type_BF16, 16},
    {f32, PJRT_Buffer_Type_F32, 11},         {f64, PJRT_Buffer_Type_F64, 12}, {complex64, PJRT_Buffer_Type_C64, 15},
    {complex128, PJRT_Buffer_Type_C128, 18},
});

const ElementType& row_of(DType dtype) { return *std::ranges::find(element_types, dtype, &ElementType::dtype); }

/// Of one that Tessera lacks, as JAX spells it.
std::string name_of(PJRT_Buffer_Type element) {
  switch (element) {
    case PJRT_Buffer_Type_F8E4M3B11FNUZ: return "float8_e4m3b11fnuz";
    case PJRT_Buffer_Type_F8E5M2FNUZ: return "float8_e5m2fnuz";
    case PJRT_Buffer_Type_F8E4M3FNUZ: return "float8_e4m3fnuz";
    case PJRT_Buffer_Type_S2: return "int2";
    case PJRT_Buffer_Type_U2: return "uint2";
    case PJRT_Buffer_Type_F8E4M3: return "float8_e4m3";
    case PJRT_Buffer_Type_F8E3M4: return "float8_e3m4";
    case PJRT_Buffer_Type_F8E8M0FNU: return "float8_e8m0fnu";
    case PJRT_Buffer_Type_F4E2M1FN: return "float4_e2m1fn";
    default: return fmt::format("with PJRT's code {}", static_cast<int>(element));
  }
}

}  // namespace

TensorType type_of(PJRT_Buffer_Type element, const std::int64_t* dims, std::size_t rank) {
  if (element == PJRT_Buffer_Type_TOKEN) return {i1, {0}};
  const auto* row = std::ranges::find(element_types, element, &ElementType::element);
  if (row == element_types.end())
    throw Unsupported("the element type {} is not supported; convert to one that docs/ops.md lists", name_of(element));
  return {row->dtype, Dims(dims, dims + rank)};
}

PJRT_Buffer_Type element_of(DType dtype) { return row_of(dtype).element; }

std::int64_t hlo_element_of(DType dtype) { return row_of(dtype).in_hlo; }

TensorType host_type(const TensorType& type) {
  return type.dtype() == i4 ? type.with_dtype(i8) : type.dtype() == u4 ? type.with_dtype(u8) : type;
}

Layout layout_of(const PJRT_Buffer_MemoryLayout* given, const TensorType& type) {
  if (given == nullptr) return Layout::row_major(type.rank());
  if (given->type != PJRT_Buffer_MemoryLayout_Type_Tiled || given->tiled.num_tiles > 0)
    throw Unsupported("the layout of {} must be an order of its dimensions, without tiles", type);
  const PJRT_Buffer_MemoryLayout_Tiled& order = given->tiled;
  return Layout(Dims(order.minor_to_major, order.minor_to_major + order.minor_to_major_size));
}

}  // namespace tessera::pjrt
