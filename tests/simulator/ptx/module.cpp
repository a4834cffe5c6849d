#include "simulator/ptx/declarations.hpp"
#include "simulator/ptx/line.hpp"

namespace simulator::ptx {
namespace {

class ModuleReader {
public:
  ModuleReader(const Token* first, int lanes) : cursor_(first), lanes_(lanes) {}

  Module read() {
    while (!cursor_.at_end()) read_directive();
    if (module_.version == 0 || module_.target == 0) cursor_.refuse("there is no .version or no .target");
    for (auto& [name, kernel] : module_.kernels)
      decode(declarations_.functions.at(name), declarations_, module_, kernel);
    return std::move(module_);
  }

private:
  void read_directive() {
    if (cursor_.peek() == ".file") return cursor_.skip_line();
    const std::string_view word = cursor_.next();
    if (word == ".visible" || word == ".weak" || word == ".extern") return;
    if (word == ".version") read_version();
    else if (word == ".target") read_target();
    else if (word == ".address_size") cursor_.expect("64");
    else if (word == ".entry" || word == ".func") read_function(word == ".entry");
    else if (word == ".shared") read_shared();
    else if (word == ".global" || word == ".const") read_constant();
    else if (word == ".section") skip_section();
    else cursor_.refuse("unknown directive '{}'", word);
  }

  void read_version() {
    module_.version = static_cast<int>(std::lround(std::atof(std::string(cursor_.next()).c_str()) * 10));
  }

  void read_target() {
    const std::string_view name = cursor_.next();
    if (!name.starts_with("sm_")) cursor_.refuse("unknown target '{}'", name);
    module_.target = std::atoi(&name[3]);
    module_.is_for_target_alone = name.ends_with('a');
    if (cursor_.take(",")) cursor_.expect("debug");
  }

  void skip_section() {
    cursor_.next();
    cursor_.expect("{");
    cursor_.skip_block();
  }

  void read_shared() {
    const Declaration variable = read_declaration(cursor_);
    declarations_.shared[variable.name] = variable;
    cursor_.expect(";");
  }

  void read_constant() {
    const Declaration variable = read_declaration(cursor_);
    int64_t at = round_up(std::ssize(*constants_), variable.alignment);
    constants_->resize(at + variable.bytes);
    declarations_.constants[variable.name] = window::constants + at;
    if (cursor_.take("=")) {
      const bool is_list = cursor_.take("{");
      do {
        if (at >= std::ssize(*constants_)) cursor_.refuse("{} has too many values", variable.name);
        const Bits bits = read_literal(cursor_).as(variable.type);
        std::memcpy(&(*constants_)[at], &bits, variable.type.bytes());
        at += variable.type.bytes();
      } while (cursor_.take(","));
      if (is_list) cursor_.expect("}");
    }
    cursor_.expect(";");
  }

  std::vector<Declaration> read_parameters() {
    std::vector<Declaration> parameters;
    if (!cursor_.take("(")) return parameters;
    while (!cursor_.take(")")) {
      cursor_.expect(".param");
      parameters.push_back(read_declaration(cursor_));
      cursor_.take(",");
    }
    return parameters;
  }

  int64_t read_extent() {
    int64_t product = cursor_.integer();
    while (cursor_.take(",")) product *= cursor_.integer();
    return product;
  }

  void read_function(bool is_entry) {
    std::vector<Declaration> results = read_parameters();
    Kernel kernel{.name = std::string(cursor_.peek()), .lanes = lanes_, .constants = constants_};
    const std::string_view name = cursor_.next();
    std::vector<Declaration> parameters = read_parameters();
    while (cursor_.peek().starts_with('.')) {
      const std::string_view word = cursor_.next();
      if (word == ".maxntid") kernel.most_threads = read_extent();
      else if (word == ".reqntid") kernel.required_threads = read_extent();
      else if (word == ".minnctapersm" || word == ".maxnreg") cursor_.integer();
      else if (word != ".noreturn") cursor_.refuse("unknown directive '{}'", word);
    }
    if (cursor_.take(";")) return;
    declarations_.functions.emplace(name, Function{name, std::move(results), std::move(parameters), cursor_});
    cursor_.expect("{");
    cursor_.skip_block();
    if (is_entry) module_.kernels.emplace(name, std::move(kernel));
  }

  Cursor cursor_;
  int lanes_;
  Module module_;
  Declarations declarations_;
  std::shared_ptr<std::vector<std::byte>> constants_ = std::make_shared<std::vector<std::byte>>();
};

}  // namespace

Declaration read_declaration(Cursor& cursor) {
  constexpr int64_t most_bytes = 512 << 10;  // Of local memory, the largest space.
  Declaration declaration;
  bool is_pointer = false;  // What follows `.ptr` is about the memory that it points to.
  while (cursor.peek().starts_with('.')) {
    const std::string_view word = cursor.next().substr(1);
    if (const std::optional<Type> type = Type::named(word)) {
      declaration.type = *type;
    } else if (word == "align") {
      const int64_t alignment = cursor.integer();
      if (!is_pointer) declaration.alignment = alignment;
    } else if (word == "ptr") {
      is_pointer = true;
    } else if (!is_pointer) {
      cursor.refuse("unknown attribute '.{}'", word);
    }
  }
  declaration.name = cursor.next();
  declaration.bytes = declaration.type.bytes();
  declaration.alignment = std::max(declaration.alignment, declaration.bytes);
  while (cursor.take("[")) {
    const int64_t extent = cursor.peek() == "]" ? 0 : cursor.integer();
    if (extent < 0 || extent > most_bytes / std::max<int64_t>(declaration.bytes, 1))
      cursor.refuse("{} has a wrong size", declaration.name);
    declaration.bytes *= extent;
    cursor.expect("]");
  }
  if (!std::has_single_bit(static_cast<Bits>(declaration.alignment)) || declaration.alignment > most_bytes ||
      declaration.type == pred)
    cursor.refuse("{} has a wrong type or alignment", declaration.name);
  return declaration;
}

Module parse(std::string_view text, int lanes) {
  const std::vector<Token> tokens = tokenize(text);
  return ModuleReader(tokens.data(), lanes).read();
}

}  // namespace simulator::ptx
