// libcublasLt: batched products of column-major matrices, with an addend, a bias and an activation.

#include "runtime/drivers/cuda/symbols.hpp"
#include "simulator/api/code.hpp"
#include "simulator/ptx/type.hpp"

namespace simulator {
namespace {

namespace blas = tessera::detail::blas;
using ptx::Type;

/// What the library assumes of every address unless it is told less.
constexpr int64_t assumed_alignment = 256;

/// Attributes by their numbers.
struct Described : Object {
  int64_t get(int attribute, int64_t otherwise) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : otherwise;
  }

  std::map<int, int64_t> attributes;
};

struct Library final : Object {};
struct Wishes final : Described {};

struct Product final : Described {
  Type scale_type;
  bool is_tf32 = false;
};

struct Layout final : Described {
  Type type;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
};

/// What the simulated heuristic writes into its choice.
struct Algorithm {
  std::array<int64_t, 4> alignments{assumed_alignment, assumed_alignment, assumed_alignment, assumed_alignment};
  int64_t workspace_bytes = 0;
};

/// A batch of matrices, with strides in elements.
struct Matrices {
  Matrices(const void* data, const Layout& layout, bool transposed)
      : address(address_of(data)),
        type(layout.type),
        rows(layout.rows),
        columns(layout.columns),
        column_stride(layout.leading),
        batch(layout.get(blas::batch_count, 1)),
        batch_stride(layout.get(blas::batch_stride, 0)) {
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  int64_t bytes() const { return type.bytes() * batch * rows * columns; }

  /// Visits each run of neighbouring elements of matrix `n`: its address and length, and the place and the step that
  /// it has in row-major order.
  template <class Visit>
  void for_each_run(const Task& task, int64_t n, const Visit& visit) const {
    const int64_t last = (batch - 1) * batch_stride + (rows - 1) * row_stride + (columns - 1) * column_stride;
    task.check_bounds(address, (last + 1) * type.bytes());
    const bool along_rows = row_stride != 1;
    for (int64_t run = 0; run < (along_rows ? rows : columns); ++run) {
      const Address start =
          address + (n * batch_stride + run * (along_rows ? row_stride : column_stride)) * type.bytes();
      if (along_rows) visit(start, columns, run * columns, 1);
      else visit(start, rows, run, columns);
    }
  }

  std::vector<double> read(const Task& task, int64_t n) const {
    std::vector<double> values(rows * columns);
    for_each_run(task, n, [&](Address start, int64_t length, int64_t place, int64_t step) {
      const std::byte* data = task.read(start, length * type.bytes(), Task::Unwritten::is_fault);
      for (int64_t element = 0; element < length; ++element) {
        values[place + element * step] = type.to_double(type.load(data + element * type.bytes()));
      }
    });
    return values;
  }

  void write(const Task& task, int64_t n, const std::vector<double>& values) const {
    for_each_run(task, n, [&](Address start, int64_t length, int64_t place, int64_t step) {
      std::byte* data = task.write(start, length * type.bytes());
      for (int64_t element = 0; element < length; ++element) {
        const double value = values[place + element * step];
        const Bits bits = type.is_float() ? type.from_double(value) : static_cast<Bits>(static_cast<int64_t>(value));
        std::memcpy(data + element * type.bytes(), &bits, type.bytes());
      }
    });
  }

  Address address;
  Type type;
  int64_t rows;
  int64_t columns;
  int64_t row_stride = 1;
  int64_t column_stride;
  int64_t batch;
  int64_t batch_stride;
};

/// `d` is the activation of `a b + c + bias`. The bias has an element for each row.
struct Operands {
  Matrices a;
  Matrices b;
  Matrices d;
  std::optional<Matrices> c;
  std::optional<Matrices> bias;
  int64_t epilogue = 0;
  bool is_tf32 = false;
};

double activated(double x, int64_t epilogue) {
  if ((epilogue & blas::with_relu) != 0) return std::max(x, 0.0);
  if ((epilogue & blas::with_gelu) == 0) return x;
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void multiply(const Task& task, const Operands& all) {
  const auto& [a, b, d, c, bias, epilogue, is_tf32] = all;
  const auto read = [&](const Matrices& matrices, int64_t n) {
    std::vector<double> values = matrices.read(task, n);
    for (double& value : values) value = all.is_tf32 ? ptx::tf32.to_double(ptx::f32.from_double(value)) : value;
    return values;
  };
  for (int64_t n = 0; n < d.batch; ++n) {
    const std::vector<double> left = read(a, n);
    const std::vector<double> right = read(b, n);
    const std::vector<double> biases = bias ? bias->read(task, 0) : std::vector<double>(d.rows);
    std::vector<double> sums = c ? c->read(task, n) : std::vector<double>(d.rows * d.columns);
    for (int64_t row = 0; row < d.rows; ++row) {
      const std::span line = std::span(sums).subspan(row * d.columns, d.columns);
      for (int64_t k = 0; k < a.columns; ++k) {
        const double factor = left[row * a.columns + k];
        for (int64_t column = 0; column < d.columns; ++column) line[column] += factor * right[k * d.columns + column];
      }
      for (double& sum : line) sum = activated(sum + biases[row], epilogue);
    }
    d.write(task, n, sums);
  }
}

/// Those of an ideal kernel, which reads and writes each element once.
Counts counts_of(int gpu, const Operands& all) {
  const auto& [a, b, d, c, bias, epilogue, is_tf32] = all;
  Counts counts{.kernel = "cuBLASLt", .gpu = gpu};
  (a.type.bits <= 16 || is_tf32 ? counts.tensor_flops : counts.other_flops) =
      2 * d.batch * d.rows * d.columns * a.columns;
  const int64_t loaded = a.bytes() + b.bytes() + (c ? c->bytes() : 0);
  counts.loads = {ceil_div(loaded, sector_bytes), loaded};
  counts.stores = {ceil_div(d.bytes(), sector_bytes), d.bytes()};
  return counts;
}

Type type_of(int code) {
  static const std::map<int, Type> types{{blas::real_16f, ptx::f16}, {blas::real_16bf, ptx::bf16},
                                         {blas::real_32f, ptx::f32}, {blas::real_64f, ptx::f64},
                                         {blas::real_8i, ptx::s8},   {blas::real_32i, ptx::s32}};
  require(types.contains(code), "the data type {} is not simulated", code);
  return types.at(code);
}

template <class T>
int destroy(const char* name, void* handle) {
  return machine().serve(name, [&] { machine().destroy(find<T>(handle)); });
}

/// `sizes` has the bytes of each attribute that is simulated.
template <class T>
int set(const char* name, void* handle, const std::map<int, std::size_t>& sizes, int attribute, const void* value,
        std::size_t bytes) {
  return machine().serve(name, [&] {
    require(sizes.contains(attribute) && sizes.at(attribute) == bytes, "attribute {} is unknown, or has the wrong size",
            attribute);
    std::memcpy(&find<T>(handle).attributes[attribute], value, bytes);
  });
}

double scale_at(const void* value, Type type) {
  return type.to_double(type.load(static_cast<const std::byte*>(value)));
}

}  // namespace

const Vendor vendor = Vendor::cuda;

extern "C" {

int blas_create(void** handle) {
  return machine().serve("create", [&] { machine().make<Library>(handle, gpu()); });
}

int blas_create_product(void** product, int compute, int scale) {
  return machine().serve("create_product", [&] {
    static const std::map<int, int> scales{{blas::compute_32f, blas::real_32f},
                                           {blas::compute_tf32, blas::real_32f},
                                           {blas::compute_64f, blas::real_64f},
                                           {blas::compute_32i, blas::real_32i}};
    require(scales.contains(compute) && scales.at(compute) == scale, "that type of sums is not simulated");
    auto& made = machine().make<Product>(product, gpu());
    made.scale_type = type_of(scale);
    made.is_tf32 = compute == blas::compute_tf32;
  });
}

int blas_create_layout(void** handle, int type, std::uint64_t rows, std::uint64_t columns, std::int64_t leading) {
  return machine().serve("create_layout", [&] {
    require(leading >= static_cast<int64_t>(rows), "the leading dimension is too short");
    const Type element = type_of(type);
    auto& layout = machine().make<Layout>(handle, gpu());
    layout.type = element;
    layout.rows = static_cast<int64_t>(rows);
    layout.columns = static_cast<int64_t>(columns);
    layout.leading = leading;
  });
}

int blas_create_wishes(void** wishes) {
  return machine().serve("create_wishes", [&] { machine().make<Wishes>(wishes, gpu()); });
}

int blas_destroy(void* handle) { return destroy<Library>("destroy", handle); }
int blas_destroy_product(void* product) { return destroy<Product>("destroy_product", product); }
int blas_destroy_layout(void* layout) { return destroy<Layout>("destroy_layout", layout); }
int blas_destroy_wishes(void* wishes) { return destroy<Wishes>("destroy_wishes", wishes); }

int blas_set_product(void* product, int attribute, const void* value, std::size_t bytes) {
  return set<Product>("set_product", product,
                      {{blas::transpose_a, 4}, {blas::transpose_b, 4}, {blas::epilogue, 4}, {blas::bias_pointer, 8}},
                      attribute, value, bytes);
}

int blas_set_layout(void* layout, int attribute, const void* value, std::size_t bytes) {
  return set<Layout>("set_layout", layout, {{blas::batch_count, 4}, {blas::batch_stride, 8}}, attribute, value, bytes);
}

int blas_set_wish(void* wishes, int attribute, const void* value, std::size_t bytes) {
  constexpr int a = blas::alignment_of_a;
  return set<Wishes>(
      "set_wish", wishes,
      {{blas::most_workspace, 8}, {blas::reduction_schemes, 4}, {a, 4}, {a + 1, 4}, {a + 2, 4}, {a + 3, 4}}, attribute,
      value, bytes);
}

/// The algorithm takes all that it is offered.
int blas_choose(void* handle, void* product, void* a, void* b, void* c, void* d, void* offer, int /*most*/,
                void* choices, int* count) {
  return machine().serve("choose", [&] {
    find<Library>(handle);
    const Product& described = find<Product>(product);
    for (void* layout : {a, b, c, d}) find<Layout>(layout);
    // Integers must run along the sum in both operands.
    const bool runs_along_sum = described.get(blas::transpose_a, 0) != 0 && described.get(blas::transpose_b, 0) == 0;
    *count = find<Layout>(a).type == ptx::s8 && !runs_along_sum ? 0 : 1;
    const Wishes& wishes = find<Wishes>(offer);
    Algorithm algorithm{.workspace_bytes = wishes.get(blas::most_workspace, 0)};
    for (int n = 0; n < 4; ++n) algorithm.alignments[n] = wishes.get(blas::alignment_of_a + n, assumed_alignment);
    auto& choice =
        *static_cast<blas::Choice*>(choices) = {.workspace_bytes = static_cast<std::size_t>(algorithm.workspace_bytes)};
    std::memcpy(choice.algorithm.data(), &algorithm, sizeof algorithm);
  });
}

int blas_multiply(void* handle, void* description, const void* alpha, const void* a_data, void* a_layout,
                  const void* b_data, void* b_layout, const void* beta, const void* c_data, void* c_layout,
                  void* d_data, void* d_layout, const void* chosen, void* workspace, std::size_t workspace_bytes,
                  void* stream) {
  return machine().serve("multiply", [&] {
    find<Library>(handle);
    const Product& product = find<Product>(description);
    const double addends_factor = scale_at(beta, product.scale_type);
    require(scale_at(alpha, product.scale_type) == 1 && (addends_factor == 0 || addends_factor == 1),
            "factors are not simulated");
    const Matrices a(a_data, find<Layout>(a_layout), product.get(blas::transpose_a, 0) != 0);
    const Matrices b(b_data, find<Layout>(b_layout), product.get(blas::transpose_b, 0) != 0);
    const Matrices d(d_data, find<Layout>(d_layout), false);
    require(
        a.rows == d.rows && a.columns == b.rows && b.columns == d.columns && a.batch == d.batch && b.batch == d.batch,
        "the shapes do not fit");
    require(a.type == b.type && (d.type == a.type || d.type == product.scale_type), "the types do not fit");

    Algorithm algorithm;
    if (chosen != nullptr) std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof algorithm);
    const std::array<const void*, 4> matrices{a_data, b_data, c_data, d_data};
    for (std::size_t n = 0; n < matrices.size(); ++n)
      require(address_of(matrices[n]) % algorithm.alignments[n] == 0, "a matrix is not aligned to {} bytes",
              algorithm.alignments[n]);
    require(address_of(workspace) % assumed_alignment == 0 &&
                static_cast<int64_t>(workspace_bytes) >= algorithm.workspace_bytes,
            "the workspace is misaligned or too small");

    Operands all{a, b, d};
    all.epilogue = product.get(blas::epilogue, blas::with_nothing);
    all.is_tf32 = product.is_tf32;
    if (addends_factor != 0) all.c.emplace(c_data, find<Layout>(c_layout), false);
    if ((all.epilogue & blas::with_bias) != 0) {
      Matrices& bias = all.bias.emplace(d);
      bias.address = product.get(blas::bias_pointer, 0);
      bias.columns = bias.batch = 1;
    }
    stream_of(stream).queue("cuBLASLt", [=](const Task& task) {
      machine().count_launch(counts_of(task.gpu, all));
      if (machine().is_sampling()) return;
      if (workspace_bytes > 0)
        std::fill_n(task.write(address_of(workspace), static_cast<int64_t>(workspace_bytes)), workspace_bytes, poison);
      multiply(task, all);
    });
  });
}

#define EXPORT_BLAS(member, ...) SIMULATOR_EXPORT(blas_##member, __VA_ARGS__)
TESSERA_BLAS_SYMBOLS(EXPORT_BLAS)
}

}  // namespace simulator
