// The library's instances of the builder's functions, for those who include only their declarations.

#include <tessera/ir/definitions.hpp>

namespace tessera {

template Values detail::Draft::add(const detail::Op&, const Values&, std::vector<detail::Region>);
template detail::Region detail::Draft::region(const detail::Types&, const Body&, Scope);
template Values detail::Draft::extend(detail::Id, const std::function<Values()>&);
template std::string detail::to_text(const detail::Program&, detail::PrintOptions);
template const TensorType& Value::stored_type() const;
template std::int64_t Value::extent(std::int64_t, Caller) const;
template Builder Value::builder() const;
template Builder::Builder(std::string);
template Builder::Builder(detail::Draft&);
template Value Builder::parameter(std::string, const TensorType&, Placement, Caller) const;
template Value Builder::parameter(std::string, const TensorType&, const Sharding&, Caller) const;
template Value Builder::parameter(std::string, const ArraySpec&, Caller) const;
template Value Builder::full_of_bits(const TensorType&, detail::Bits) const;
template Value Builder::constant(const TensorType&, std::span<const std::byte>, Caller) const;
template Value Builder::iota(const TensorType&, std::int64_t, Caller) const;
template void Builder::locate(Location) const;
template Computation Builder::build(const std::vector<Result>&, Caller) const;

template detail::Attribution::Attribution(Caller, const Builder&);
template detail::Attribution::Attribution(Caller, const Value&);
template detail::Attribution::Attribution(Caller, const Values&);
template detail::Attribution::Attribution(Caller, detail::Draft*);
template void detail::Attribution::end();
template const Location& detail::Attribution::location() const;

template Computation::Computation(detail::Program);
template const std::string& Computation::name() const;
template const std::vector<Port>& Computation::parameters() const;
template const std::vector<Port>& Computation::results() const;
template std::int64_t Computation::devices() const;
template std::string Computation::to_string() const;

template Values while_loop(const Values&, const std::function<Value(const Values&)>&, const Body&, Caller);
template Values for_loop(const Operand&, const Values&, const std::function<Values(const Value&, const Values&)>&);
template Values switch_case(const Value&, const std::vector<Branch>&, Caller);
template Values if_else(const Value&, const Branch&, const Branch&, Caller);
template Values optimization_barrier(const Values&, Caller);
template Values custom_call(const Builder&, std::string, const Values&, std::vector<TensorType>, CustomCallOptions,
                            Caller);

template Value constrain(const Value&, const ShardingConstraint&, Caller);
template Value shard_like(const Value&, const Value&, Caller);
template Value place(const Value&, MemoryKind, Caller);
template Values manual(const Builder&, const Mesh&, const Values&, const ManualOptions&, const Body&, Caller);
template Value axis_index(const Builder&, const Split&, Caller);
template Value all_reduce(const Value&, const Split&, Reduction, Caller);
template Value all_gather(const Value&, const Split&, std::int64_t, Caller);
template Value reduce_scatter(const Value&, const Split&, std::int64_t, Reduction, Caller);
template Value all_to_all(const Value&, const Split&, std::int64_t, std::int64_t, Caller);
template Value collective_broadcast(const Value&, const Split&, Caller);
template Value collective_permute(const Value&, const Split&, const std::vector<std::pair<std::int64_t, std::int64_t>>&,
                                  Caller);

template Value gather(const Value&, Value, const IndexingDims&, const Dims&, Caller);
template Values scatter(const Values&, Value, const Values&, const IndexingDims&, const Body&, Caller);
template Value scatter(const Value&, const Value&, const Value&, const IndexingDims&, std::optional<Reduction>, Caller);
template Value take(const Value&, const Value&, Caller);
template Value take_along_axis(const Value&, const Value&, std::int64_t, Caller);
template Value put_along_axis(const Value&, const Value&, const Operand&, std::int64_t, std::optional<Reduction>,
                              Caller);
template Value dynamic_slice(const Value&, const Values&, const Dims&, Caller);
template Value dynamic_update_slice(const Value&, const Value&, const Values&, Caller);

template Value detail::apply(detail::Fn, const Input&);
template Value detail::apply(detail::Fn, const Operand&, const Operand&);
template Value detail::with_derivative(detail::Derivative, const Value&, const Values&, const Dims&);
template Value convert(const Value&, DType, Caller);
template Value select(const Value&, const Operand&, const Operand&);
template Value bitcast(const Value&, DType, Caller);

template Value dot_general(const Value&, const Value&, const DotDims&, std::optional<DType>, Caller);
template Value matmul(const Value&, const Value&, std::optional<DType>, Caller);
template Value einsum(std::string, const Values&, Caller);
template Value einsum(std::string, const Values&, DType, Caller);
template Value convolution(const Value&, const Value&, ConvolutionOptions, Caller);

template Value fft(const Value&, const Dims&, Caller);
template Value ifft(const Value&, const Dims&, Caller);
template Value rfft(const Value&, const Dims&, Caller);
template Value irfft(const Value&, std::int64_t, const Dims&, Caller);

template Value cholesky(const Input&);
template Value triangular_solve(const Value&, const Value&, const SolveOptions&, Caller);
template Qr qr(const Input&);

template Value ragged_dot(const Value&, const Value&, const Value&, std::optional<DType>, Caller);
template Value ragged_all_to_all(const Value&, const Value&, const RaggedRuns&, const Split&, Caller);
template Values detail::group_bounds(const Value&, std::int64_t);
template Value detail::ragged_exchange(const Value&, const Value&, const RaggedRuns&, const std::vector<Dims>&);

template Values reduce_with(const Values&, const Values&, const Dims&, const Body&, Caller);
template Value reduce(const Value&, Reduction, const Dims&, KeepDims, Caller);
template Value mean(const Value&, const Dims&, KeepDims, Caller);
template Value sum(const Input&);
template Value mean(const Input&);
template Value argmax(const Value&, std::int64_t, Caller);
template Values reduce_window(const Values&, const Values&, const Dims&, const Window&, const Body&, Caller);
template Value reduce_window(const Value&, Reduction, const Dims&, const Window&, Caller);
template Value cumulative(const Value&, Reduction, std::int64_t, From, Caller);
template Value select_and_scatter(const Value&, const Value&, const Value&, const Dims&, const Window&, const Body&,
                                  const Body&, Caller);
template Values sort(const Values&, std::int64_t, const Body&, Caller);
template TopK top_k(const Value&, std::int64_t, Caller);

template Value reshape(const Value&, Dims, Caller);
template Value broadcast_in_dim(const Value&, const Dims&, const Dims&, Caller);
template Value broadcast(const Value&, const Dims&, Caller);
template Value transpose(const Value&, const Dims&, Caller);
template Value transpose(const Input&);
template Value expand_dims(const Value&, std::int64_t, Caller);
template Value slice(const Value&, const Dims&, const Dims&, Dims, Caller);
template Value slice_in_dim(const Value&, std::int64_t, std::int64_t, std::int64_t, Caller);
template Value reverse(const Value&, const Dims&, Caller);
template Value pad(const Value&, const Value&, Dims, Dims, Dims, Caller);
template Value concatenate(const Values&, std::int64_t, Caller);
template Value stack(const Values&, std::int64_t, Caller);

template Value attention(const Value&, const Value&, const Value&, const AttentionOptions&, Caller);
template Value rms_norm(const Value&, const Value&, double, Caller);
template Value rms_norm(const Value&, double, Caller);
template Value rope(const Value&, const Value&, const RopeOptions&, Caller);
template Value write_cache(const Value&, const Value&, const Value&, const std::optional<Value>&, Caller);

template Values vjp(const Values&, const Values&, const Values&, Caller);
template Values grad(const Value&, const Values&, Caller);
template NamedValues grad(const Value&, const NamedValues&, Caller);
template Computation gradient(const Computation&, const Dims&);
template Values with_gradient(const Values&, const Values&, const GradientRule&, Caller);
template Values detail::recomputed(const Input&, const Branch&);

template Quantized quantize(const Value&, const Quantization&, Caller);
template Value dequantize(const Value&, const Value&, const Quantization&, Caller);
template Value quantized_matmul(const Value&, const Value&, const Value&, const Quantization&, Caller);

template RandomValue random_uniform(const Value&, const TensorType&, double, double, Caller);
template RandomValue random_normal(const Value&, const TensorType&, Caller);
template RandomValue random_categorical(const Value&, const Value&, std::int64_t, Caller);

}  // namespace tessera
