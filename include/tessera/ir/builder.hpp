#pragma once

#include <span>

#include <tessera/core/narrow_floats.hpp>
#include <tessera/ir/caller.hpp>
#include <tessera/ir/computation.hpp>

namespace tessera {

/// An array in a program that is being built. A cheap handle.
class TESSERA_API Value {
public:
  Value() = default;

  TensorType type() const { return stored_type(); }
  DType dtype() const { return stored_type().dtype(); }
  Dims shape() const { return stored_type().shape(); }
  std::int64_t rank() const { return stored_type().rank(); }
  /// A negative `dim` counts from the end.
  TESSERA_DEFERRED std::int64_t extent(std::int64_t dim, Caller caller = {}) const;
  /// The builder that it belongs to.
  TESSERA_DEFERRED Builder builder() const;

  /// For the library; not part of the stable interface.
  Value(std::shared_ptr<detail::Draft> draft, std::int32_t id) : draft_(std::move(draft)), id_(id) {}
  std::int32_t id() const { return id_; }
  detail::Draft& draft() const {
    if (!draft_) throw ProgramError("an empty Value is used; take values from a Builder");
    return *draft_;
  }

private:
  TESSERA_DEFERRED const TensorType& stored_type() const;

  std::shared_ptr<detail::Draft> draft_;
  std::int32_t id_ = -1;
};

using Values = std::vector<Value>;

/// A Value with its Caller. Functions of one array take this, so that they can be operators and callbacks.
struct Input {
  Value value;
  Caller caller;

  Input(Value x, Caller where = {}) : value(std::move(x)), caller(where) {}
};

/// The inside of a loop, a reduction or another op with a region.
using Body = std::function<Values(const Values&)>;

/// A result of a computation, with its name and placement if wanted.
struct Result {
  Value value{};
  std::string name{};
  Placement placement{};

  Result(Value value) : value(std::move(value)) {}
  Result(std::string name, Value value, Placement placement = {})
      : value(std::move(value)), name(std::move(name)), placement(std::move(placement)) {}
  Result(std::string name, Value value, const Sharding& sharding)
      : Result(std::move(name), std::move(value), Placement{.sharding = sharding}) {}
};

/// Builds a Computation. A mistake throws at the call that makes it, and the builder stays usable. Copies of a builder
/// are the same builder; different builders share nothing.
class TESSERA_API Builder {
public:
  TESSERA_DEFERRED explicit Builder(std::string name = "main");

  /// Adds the next parameter. `type` is that of the whole array. No two have the same name, unless it is empty.
  TESSERA_DEFERRED Value parameter(std::string name, const TensorType& type, Placement placement = {},
                                   Caller caller = {}) const;
  TESSERA_DEFERRED Value parameter(std::string name, const TensorType& type, const Sharding& sharding,
                                   Caller caller = {}) const;
  /// Takes the arrays of `spec`, which may come from another executable.
  TESSERA_DEFERRED Value parameter(std::string name, const ArraySpec& spec, Caller caller = {}) const;

  /// An array of `type` with `value` everywhere. A float type rounds it, and any other must have that value.
  template <Element T>
  Value full(const TensorType& type, T value, Caller caller = {}) const {
    return detail::for_caller(caller, *this,
                              [&] { return full_of_bits(type, detail::checked_bits(type.dtype(), value)); });
  }

  template <ComplexElement T>
  Value full(const TensorType& type, T value, Caller caller = {}) const {
    return detail::for_caller(caller, *this, [&] {
      const DType dtype = type.dtype();
      detail::require(is_complex(dtype), "{} cannot hold a complex number", type);
      const auto part = [&](double number) { return detail::from_double(dtype, number); };
      return full_of_bits(type, detail::complex_bits(dtype, part(value.real()), part(value.imag())));
    });
  }

  /// An array of `type` from its row-major bytes, which are copied.
  TESSERA_DEFERRED Value constant(const TensorType& type, std::span<const std::byte> bytes, Caller caller = {}) const;
  template <StoredElement T>
  Value constant(const std::vector<T>& elements, const std::optional<Dims>& shape = {}, Caller caller = {}) const {
    return constant({dtype_of<T>, shape.value_or(Dims{std::ssize(elements)})},
                    {reinterpret_cast<const std::byte*>(elements.data()), elements.size() * sizeof(T)}, caller);
  }

  /// An array of `type` that holds its own index along `dim`.
  TESSERA_DEFERRED Value iota(const TensorType& type, std::int64_t dim = 0, Caller caller = {}) const;

  /// Later ops count as written at `location` in errors and reports, instead of at the line of C++ that makes them.
  TESSERA_DEFERRED void locate(Location location) const;

  /// The computation that returns `results`. The builder can go on, and build others.
  TESSERA_DEFERRED Computation build(const std::vector<Result>& results, Caller caller = {}) const;

  /// For the library; not part of the stable interface.
  TESSERA_DEFERRED explicit Builder(detail::Draft& draft);
  detail::Draft& draft() const { return *draft_; }
  TESSERA_DEFERRED Value full_of_bits(const TensorType& type, detail::Bits bits) const;

private:
  std::shared_ptr<detail::Draft> draft_;
};

}  // namespace tessera
