#pragma once

#include <span>

#include <tessera/core/array_spec.hpp>
#include <tessera/core/narrow_floats.hpp>
#include <tessera/runtime/event.hpp>

namespace tessera {

namespace detail {
struct Storage;

template <class Range>
using ElementOf = std::remove_reference_t<decltype(*std::data(std::declval<Range&>()))>;
}  // namespace detail

/// The user's memory, seen as an array. It may be unaligned. Floats of any type stand for those of another, and are
/// rounded to the nearest as they are copied. The low bits of `i8` and `u8` stand for `i4` and `u4`, whose own views
/// must be row-major.
template <class Void>
struct BasicHostView {
  Void* data = nullptr;
  TensorType type;
  Dims strides{};  ///< In elements. Row-major if empty.
};
using HostView = BasicHostView<const void>;
using MutableHostView = BasicHostView<void>;

namespace detail {

/// The elements of `range` in row-major order, as an array of the shape of `type`.
template <class Void, class Range>
BasicHostView<Void> view_of(Range& range, const TensorType& type) {
  if (std::ssize(range) != type.elements())
    throw ProgramError("{} has {} elements, not {}", type, type.elements(), std::size(range));
  return {std::data(range), type.with_dtype(dtype_of<std::remove_const_t<ElementOf<Range>>>), {}};
}

}  // namespace detail

/// A contiguous range of numbers, such as a vector or a span.
template <class Range>
concept ElementRange = StoredElement<std::remove_const_t<detail::ElementOf<Range>>>;

/// An array whose shards live on devices. Copies share the data. It stays valid after its Client is gone.
class TESSERA_API Array {
public:
  Array() = default;
  explicit Array(std::shared_ptr<detail::Storage> storage) : storage_(std::move(storage)) {}

  /// Whether it holds an array that has not been donated.
  explicit operator bool() const;
  const ArraySpec& spec() const;
  const TensorType& type() const { return spec().type(); }
  /// Ends when the last call that writes it has.
  Event ready() const;

  /// Waits, and copies the whole array, reducing any unreduced axes. Local devices must hold all of it.
  void copy_to(const MutableHostView& to) const;
  template <ElementRange Range>
  void copy_to(Range&& elements) const {  // NOLINT(cppcoreguidelines-missing-std-forward)
    copy_to(detail::view_of<void>(elements, type()));
  }
  template <StoredElement T>
  std::vector<T> to_vector() const {
    std::vector<T> elements(type().elements());
    copy_to(elements);
    return elements;
  }

  /// Waits, and copies the box that `device` owns, as it holds it.
  void copy_shard_to(std::int64_t device, const MutableHostView& to) const;
  /// Waits, and gives the address of the buffer of a local `device`, which `spec().shard(device)` describes.
  void* shard_data(std::int64_t device) const;
  /// The buffer of a local `device`, with its padding and halos, as an array on that device alone. It does not wait.
  /// Both share their memory, so a call that writes to one must be ordered with the uses of the other, as on one
  /// stream.
  Array shard(std::int64_t device) const;
  /// While a copy of the result lives, so do the buffers, and a call that the array is donated to works on a copy.
  std::shared_ptr<void> lend() const;
  /// Whether it is from `Client::wrap_read_only`.
  bool is_read_only() const;

  /// For the library; not part of the stable interface.
  const std::shared_ptr<detail::Storage>& storage() const { return storage_; }

private:
  std::shared_ptr<detail::Storage> storage_;
};

}  // namespace tessera
