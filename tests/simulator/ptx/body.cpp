// Reads the body of a kernel: its names, labels and calls. A call is replaced by the body of its function.

#include "simulator/ptx/declarations.hpp"
#include "simulator/ptx/line.hpp"
#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {
namespace {

using Flow = Instruction::Flow;

/// Between two variables in shared memory, so that a step beyond one does not land in the next.
constexpr int64_t shared_gap = 128;
/// The alignment that the widest swizzle of a tensor core's operand needs.
constexpr int64_t dynamic_shared_alignment = 1024;
constexpr std::size_t most_nesting = 100;
constexpr std::string_view end_label = "the end";

/// What a pair of braces declares.
struct Scope {
  std::unordered_map<std::string_view, Operand> names;
  /// By prefix, how many there are and whether they are predicates: `%r<5>` is `%r0` to `%r4`.
  std::map<std::string_view, std::pair<int64_t, bool>> register_counts;
  std::map<std::string_view, std::size_t> labels;
  std::map<std::string_view, std::vector<std::string_view>> label_lists;
  std::vector<std::pair<std::size_t, std::string_view>> open_branches;
};

std::optional<Reg> special_register(std::string_view name) {
  static const std::map<std::string, Reg, std::less<>> all = [] {
    std::map<std::string, Reg, std::less<>> named{{"%laneid", special::laneid},
                                                  {"%lanemask_lt", special::earlier_lanes},
                                                  {"%warpid", special::warpid},
                                                  {"_", special::sink}};
    for (const auto& [stem, x] : {std::pair("tid", special::tid), std::pair("ntid", special::ntid),
                                  std::pair("ctaid", special::ctaid), std::pair("nctaid", special::nctaid)}) {
      for (int axis = 0; axis < 3; ++axis)
        named[formatted("%{}.{}", stem, std::string(1, "xyz"[axis]))] = special::along(x, axis);
    }
    return named;
  }();
  const auto found = all.find(name);
  return found != all.end() ? std::optional(found->second) : std::nullopt;
}

Operand constant(Bits bits) { return {.literal = {bits}}; }

class BodyReader {
public:
  BodyReader(const Declarations& declarations, const Module& module, Kernel& kernel, Cursor start)
      : declarations_(declarations), module_(module), kernel_(kernel), cursor_(start) {}

  void read_kernel(const Function& entry) {
    Scope scope;
    for (const Declaration& parameter : entry.parameters)
      scope.names[parameter.name] = constant(window::parameters + append(kernel_.parameters, parameter, 0));
    read_function(entry, std::move(scope));
    kernel_.code.push_back({.flow = Flow::exit, .is_counted = false});
    order_for_convergence(kernel_.code);
    const int64_t end = kernel_.shared.empty() ? 0 : kernel_.shared.back().bytes.end;
    const int64_t start = round_up(end + shared_gap, dynamic_shared_alignment);
    kernel_.shared.push_back({"the dynamic shared memory", {start, start}});
  }

private:
  /// Returns its offset.
  static int64_t append(std::vector<Variable>& variables, const Declaration& declaration, int64_t gap) {
    const int64_t end = variables.empty() ? 0 : variables.back().bytes.end;
    const int64_t start = round_up(end + gap, std::max(declaration.alignment, gap));
    variables.push_back({std::string(declaration.name), {start, start + declaration.bytes}});
    return start;
  }

  /// `outermost` holds its parameters.
  void read_function(const Function& function, Scope outermost) {
    if (contains(callers_, &function)) cursor_.refuse("{} calls itself", function.name);
    callers_.push_back(&function);
    const Cursor resume = std::exchange(cursor_, function.body);
    std::deque<Scope> outer = std::exchange(scopes_, {});
    scopes_.push_back(std::move(outermost));
    read_statement();
    scopes_.back().labels[end_label] = kernel_.code.size();
    close_scope();
    scopes_ = std::move(outer);
    cursor_ = resume;
    callers_.pop_back();
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [branch, label] : scope.open_branches) {
      if (scope.labels.contains(label)) kernel_.code[branch].target = scope.labels.at(label);
      else if (!scopes_.empty()) scopes_.back().open_branches.emplace_back(branch, label);
      else cursor_.refuse("there is no label {}", label);
    }
  }

  void read_statement() {
    if (cursor_.take("{")) {
      if (scopes_.size() > most_nesting) cursor_.refuse("blocks nest too deeply");
      scopes_.emplace_back();
      while (!cursor_.take("}")) read_statement();
      close_scope();
    } else if (cursor_.peek() == ".loc") {
      cursor_.skip_line();
    } else if (cursor_.peek(1) == ":") {
      read_label();
    } else {
      if (cursor_.peek().starts_with('.')) read_directive();
      else read_instruction();
      cursor_.expect(";");
    }
  }

  void read_label() {
    const std::string_view label = cursor_.next();
    cursor_.expect(":");
    scopes_.back().labels[label] = kernel_.code.size();
    if (!cursor_.take(".branchtargets")) return;
    do scopes_.back().label_lists[label].push_back(cursor_.next());
    while (cursor_.take(","));
    cursor_.expect(";");
  }

  void read_directive() {
    const std::string_view word = cursor_.next();
    if (word == ".reg") return read_registers();
    if (word == ".pragma") return static_cast<void>(cursor_.next());
    if (word != ".shared" && word != ".local" && word != ".param") cursor_.refuse("unknown directive '{}'", word);
    const Declaration variable = read_declaration(cursor_);
    scopes_.back().names[variable.name] = word == ".shared" ? place_shared(variable) : place_local(variable);
  }

  void read_registers() {
    if (cursor_.at_end() || !Type::named(cursor_.peek().substr(1)))
      cursor_.refuse("unknown type of register '{}'", cursor_.peek());
    const bool is_predicate = cursor_.next() == ".pred";
    do {
      const std::string_view name = cursor_.next();
      if (cursor_.take("<")) {
        scopes_.back().register_counts[name] = {cursor_.integer(), is_predicate};
        cursor_.expect(">");
      } else {
        scopes_.back().names[name] = {.reg = kernel_.new_register(), .is_predicate = is_predicate};
      }
    } while (cursor_.take(","));
  }

  Operand place_shared(const Declaration& variable) {
    if (variable.bytes == 0) return {.reg = special::dynamic_shared};
    return constant(append(kernel_.shared, variable, shared_gap));
  }

  /// The parameters of calls lie there too.
  Operand place_local(const Declaration& variable) {
    const int64_t start = round_up(kernel_.local_bytes, variable.alignment);
    kernel_.local_bytes = start + variable.bytes;
    return constant(window::local + start);
  }

  Operand look_up(std::string_view name) {
    const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto known = scope->names.find(name); known != scope->names.end()) return known->second;
      const auto count = scope->register_counts.find(prefix);
      if (prefix != name && count != scope->register_counts.end() &&
          std::atoll(&name[prefix.size()]) < count->second.first)
        return scope->names[name] = {.reg = kernel_.new_register(), .is_predicate = count->second.second};
    }
    if (const std::optional<Reg> reg = special_register(name)) return {.reg = reg};
    if (name == "WARP_SZ") return constant(kernel_.lanes);
    if (declarations_.constants.contains(name)) return constant(declarations_.constants.at(name));
    if (!declarations_.shared.contains(name)) cursor_.refuse("unknown name '{}'", name);
    if (!module_shared_.contains(name)) module_shared_[name] = place_shared(declarations_.shared.at(name));
    return module_shared_.at(name);
  }

  std::vector<Operand> read_operands(std::string_view end) {
    std::vector<Operand> operands;
    while (cursor_.peek() != end) {
      if (!operands.empty()) cursor_.expect(",");
      operands.push_back(read_operand());
    }
    return operands;
  }

  Operand read_operand() {
    Operand operand;
    if (cursor_.take("{")) {
      do operand.items.push_back(read_value());
      while (cursor_.take(","));
      cursor_.expect("}");
    } else if (cursor_.take("[")) {
      operand = read_value();
      operand.is_address = true;
      if (cursor_.take("+") || cursor_.peek() == "-") operand.offset = cursor_.integer();
      cursor_.expect("]");
    } else {
      const bool is_negated = cursor_.take("!");
      operand = read_value();
      operand.is_negated = is_negated;
      if (!operand.reg && cursor_.take("+")) operand.literal.bits += cursor_.integer();
      if (cursor_.take("|")) operand.second = read_value().reg;
    }
    return operand;
  }

  Operand read_value() {
    return cursor_.at_number() ? Operand{.literal = read_literal(cursor_)} : look_up(cursor_.next());
  }

  Reg read_register() {
    const std::optional<Reg> reg = read_value().reg;
    if (!reg) cursor_.refuse("expected a register");
    return *reg;
  }

  void read_instruction() {
    Instruction instruction{.line = cursor_.line()};
    if (cursor_.take("@")) {
      instruction.is_guard_negated = cursor_.take("!");
      instruction.guard = read_register();
    }
    const Cursor place = cursor_;
    const std::string_view opcode = cursor_.next();
    const std::string_view name = opcode.ends_with(".uni") ? opcode.substr(0, opcode.size() - 4) : opcode;
    if (name == "bra") return add_branch(instruction, cursor_.next());
    if (name == "ret" && callers_.size() > 1) return add_branch(instruction, end_label);
    if (name == "call" && !instruction.guard) return read_call();
    if (name == "brx.idx" && !instruction.guard) return read_indexed_branch();
    if (name == "ret" || name == "exit") {
      instruction.flow = Flow::exit;
    } else {
      Line line(opcode, read_operands(";"), place, module_, kernel_);
      Instruction decoded = decode(line);
      instruction.run = std::move(decoded.run);
      instruction.flow = decoded.flow;
      instruction.members = decoded.members;
      instruction.flops = decoded.flops;
      if (line.name() != "wgmma") instruction.operands = line.named_registers();
    }
    kernel_.code.push_back(std::move(instruction));
  }

  void add_branch(Instruction instruction, std::string_view label) {
    instruction.flow = Flow::branch;
    scopes_.back().open_branches.emplace_back(kernel_.code.size(), label);
    kernel_.code.push_back(std::move(instruction));
  }

  /// It becomes a test and a branch for each label.
  void read_indexed_branch() {
    const Reg index = read_register();
    cursor_.expect(",");
    const std::vector<std::string_view> labels = scopes_.back().label_lists[cursor_.next()];
    if (labels.empty()) cursor_.refuse("the list of labels is not in this block");
    const Reg is_chosen = kernel_.new_register();
    for (Bits n = 0; n < labels.size(); ++n) {
      const auto test = [n](Bits value) { return Bits{u32.extend(value) == n}; };
      kernel_.code.push_back({.run = lanewise(is_chosen, test, index), .is_counted = n == 0});
      add_branch({.guard = is_chosen, .is_counted = false}, labels[n]);
    }
  }

  std::vector<Operand> read_parenthesised() {
    if (!cursor_.take("(")) return {};
    std::vector<Operand> operands = read_operands(")");
    cursor_.expect(")");
    return operands;
  }

  void read_call() {
    const std::vector<Operand> results = read_parenthesised();
    cursor_.take(",");
    const std::string_view name = cursor_.next();
    cursor_.take(",");
    const std::vector<Operand> arguments = read_parenthesised();
    if (!declarations_.functions.contains(name)) cursor_.refuse("the function {} is not defined", name);
    const Function& function = declarations_.functions.at(name);
    if (results.size() != function.results.size() || arguments.size() != function.parameters.size())
      cursor_.refuse("the call does not fit {}", name);
    Scope scope;
    for (std::size_t n = 0; n < results.size(); ++n) scope.names[function.results[n].name] = results[n];
    for (std::size_t n = 0; n < arguments.size(); ++n) scope.names[function.parameters[n].name] = arguments[n];
    read_function(function, std::move(scope));
  }

  const Declarations& declarations_;
  const Module& module_;
  Kernel& kernel_;
  Cursor cursor_;
  std::deque<Scope> scopes_;  ///< Of the function that is being read.
  std::vector<const Function*> callers_;
  std::map<std::string_view, Operand> module_shared_;  ///< Those that the kernel uses.
};

}  // namespace

void decode(const Function& entry, const Declarations& declarations, const Module& module, Kernel& kernel) {
  BodyReader(declarations, module, kernel, entry.body).read_kernel(entry);
}

}  // namespace simulator::ptx
