// cuBLASLt's matrices are column-major, so it is given the transposed product: C' = B' A'.

#include "runtime/drivers/cuda/blas.hpp"

namespace tessera::detail {
namespace {

/// In bytes, up to those of a GPU's widest access, to which all buffers are aligned: what every matrix of any call or
/// trip is aligned to. So the algorithm, and the result's bits, do not depend on where an allocator happens to put
/// things.
std::uint32_t common_alignment(const MatrixProduct& product) {
  int64_t bits = 16;
  for (const MatrixProduct::Matrix* matrix : {&product.a, &product.b, &product.c}) {
    for (const int64_t start : joined(matrix->starts, matrix->trip_starts)) bits |= bytes_of(matrix->dtype, start);
  }
  return 1U << std::countr_zero(static_cast<std::uint64_t>(bits));
}

/// A part of `buffer` that is aligned, and has the same size wherever that lies.
std::span<std::byte> aligned_workspace(std::span<std::byte> buffer) {
  if (std::ssize(buffer) <= workspace_alignment) return {};
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(buffer.data()) % workspace_alignment;
  return buffer.subspan(skipped, buffer.size() - workspace_alignment);
}

int data_type(DType dtype) {
  static const std::map<DType, int> codes{{f16, blas::real_16f}, {bf16, blas::real_16bf}, {f32, blas::real_32f},
                                          {f64, blas::real_64f}, {i8, blas::real_8i},     {i32, blas::real_32i}};
  return codes.at(dtype);
}

DType sum_type(const MatrixProduct& product) { return is_narrow_float(product.c.dtype) ? f32 : product.c.dtype; }

int compute_type(const MatrixProduct& product) {
  if (product.is_tf32) return blas::compute_tf32;
  return sum_type(product) == f64   ? blas::compute_64f
         : sum_type(product) == i32 ? blas::compute_32i
                                    : blas::compute_32f;
}

std::uint32_t epilogue_of(const MatrixProduct& product) {
  using enum MatrixProduct::Activation;
  const std::uint32_t activation = product.activation == relu   ? blas::with_relu
                                   : product.activation == gelu ? blas::with_gelu
                                                                : 0;
  return std::max(activation | (product.bias ? blas::with_bias : 0), blas::with_nothing);
}

}  // namespace

Blas::Blas(CommonGpu& gpu, const BlasSymbols& symbols) : gpu_(gpu), symbols_(symbols) {
  void* handle = nullptr;
  call(symbols.create, &handle);
  handle_ = gpu.own(handle, symbols.destroy);
}

void Blas::check(int status, const char* function) const {
  if (status != 0) throw DeviceError("{} failed on GPU {} with status {}", function, gpu_.ordinal, status);
}

Blas::Descriptors Blas::describe(const MatrixProduct& product) const {
  Descriptors descriptors;
  void* handle = nullptr;
  call(symbols_.create_product, &handle, compute_type(product), data_type(sum_type(product)));
  descriptors.product = gpu_.own(handle, symbols_.destroy_product);
  const std::uint32_t epilogue = epilogue_of(product);
  call(symbols_.set_product, handle, blas::epilogue, &epilogue, sizeof epilogue);

  const std::array matrices{std::tuple(product.b, product.depth, product.columns),
                            std::tuple(product.a, product.rows, product.depth),
                            std::tuple(product.c, product.rows, product.columns)};
  for (std::size_t n = 0; n < matrices.size(); ++n) {
    const auto& [matrix, rows, columns] = matrices[n];
    const std::int32_t transposed = matrix.column_stride == 1 ? 0 : 1;
    if (transposed == 0)
      call(symbols_.create_layout, &handle, data_type(matrix.dtype), columns, rows, matrix.row_stride);
    else call(symbols_.create_layout, &handle, data_type(matrix.dtype), rows, columns, matrix.column_stride);
    descriptors.layouts[n] = gpu_.own(handle, symbols_.destroy_layout);
    const auto batch = static_cast<std::int32_t>(product.batch);
    call(symbols_.set_layout, handle, blas::batch_count, &batch, sizeof batch);
    call(symbols_.set_layout, handle, blas::batch_stride, &matrix.batch_stride, sizeof matrix.batch_stride);
    if (n < 2)
      call(symbols_.set_product, descriptors.product.get(), n == 0 ? blas::transpose_a : blas::transpose_b, &transposed,
           sizeof transposed);
  }
  return descriptors;
}

std::optional<blas::Choice> Blas::choose(const Descriptors& descriptors, std::uint32_t alignment,
                                         std::uint64_t workspace_bytes) const {
  void* handle = nullptr;
  call(symbols_.create_wishes, &handle);
  const CommonGpu::Handle wishes = gpu_.own(handle, symbols_.destroy_wishes);
  call(symbols_.set_wish, handle, blas::most_workspace, &workspace_bytes, sizeof workspace_bytes);
  call(symbols_.set_wish, handle, blas::reduction_schemes, &blas::reduce_in_compute_type, sizeof(std::uint32_t));
  for (int matrix = 0; matrix < 4; ++matrix)
    call(symbols_.set_wish, handle, blas::alignment_of_a + matrix, &alignment, sizeof alignment);

  const auto& [a, b, c] = descriptors.layouts;
  blas::Choice choice{};
  int found = 0;
  const CommonGpu::Current current(gpu_);
  const int status = symbols_.choose.function(handle_.get(), descriptors.product.get(), a.get(), b.get(), c.get(),
                                              c.get(), handle, 1, &choice, &found);
  if (status == blas::not_supported) return std::nullopt;
  check(status, symbols_.choose.name);
  return found > 0 ? std::optional(choice) : std::nullopt;
}

bool Blas::multiply(const MatrixProduct& product, int64_t trip, std::span<std::byte* const> buffers,
                    std::span<std::byte> workspace, void* stream) {
  const auto [known, is_new] = described_.try_emplace(&product);
  Descriptors& described = known->second;
  workspace = aligned_workspace(workspace);
  if (is_new) described = describe(product);
  if (product.bias && described.product) {
    const void* bias = buffers[*product.bias];
    call(symbols_.set_product, described.product.get(), blas::bias_pointer, static_cast<const void*>(&bias),
         sizeof bias);
  }
  if (is_new) described.choice = choose(described, common_alignment(product), workspace.size());
  if (!described.choice) return false;

  const Bits one = from_double(sum_type(product), 1);
  const Bits addends_factor = product.addend ? one : 0;
  const auto& [first_layout, second_layout, result_layout] = described.layouts;
  const CommonGpu::Current current(gpu_);
  for (std::size_t n = 0; n < product.c.starts.size(); ++n) {
    const auto address = [&](const MatrixProduct::Matrix& matrix, int64_t buffer) {
      const int64_t start = matrix.starts.at(n) + (matrix.trip_starts.empty() ? 0 : matrix.trip_starts.at(trip));
      return buffers[buffer] + bytes_of(matrix.dtype, start);
    };
    const int status =
        symbols_.multiply.function(handle_.get(), described.product.get(), &one, address(product.b, product.b.buffer),
                                   first_layout.get(), address(product.a, product.a.buffer), second_layout.get(),
                                   &addends_factor, address(product.c, product.addend.value_or(product.c.buffer)),
                                   result_layout.get(), address(product.c, product.c.buffer), result_layout.get(),
                                   described.choice->algorithm.data(), workspace.data(), workspace.size(), stream);
    if (status == blas::not_supported && n == 0) {
      described.choice.reset();
      return false;
    }
    check(status, symbols_.multiply.name);
  }
  return true;
}

}  // namespace tessera::detail
