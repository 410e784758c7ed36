#include "converters/containers/pickle/unpickle.h"

#include <algorithm>
#include <array>

#include "converters/containers/big_integer.h"
#include "converters/containers/pickle/opcode.h"
#include "converters/containers/pickle/standard_types.h"
#include "core/base/error.h"
#include "core/base/huge_pages.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"

namespace shardwright::pickle {
namespace {

using Id = ValueGraph::Id;

/// Python itself runs out of stack long before.
constexpr std::size_t max_open_marks = 10'000;

struct EndOfText : std::exception {};

class Unpickler {
public:
    explicit Unpickler(std::shared_ptr<const std::string> text)
        : text_(*text), graph_(std::make_shared<ValueGraph>(std::move(text))) {
        memo_.reserve(text_.size() / 4);
        prefer_huge_pages(memo_.data(), memo_.capacity() * sizeof(Id));
    }

    /// An index has tens of millions of opcodes, most of which take less time than a call.
    [[gnu::flatten]] Unpickled run() {
        for (auto opcode = take<Opcode>(); opcode != Opcode::stop; opcode = take<Opcode>()) step(opcode);
        return {graph_, Value(graph_->at(pop())), at_};
    }

private:
    [[noreturn, gnu::noinline]] void refuse(std::string_view what) const {
        throw Error(ErrorKind::damaged, "its pickle is malformed at byte {}: {}", at_, what);
    }

    std::string_view take_bytes(std::uint64_t count) {
        if (count > text_.size() - at_) throw EndOfText();
        at_ += count;
        return {text_.data() + at_ - count, count};
    }

    template <typename T>
    T take() {
        return load<T>(take_bytes(sizeof(T)).data());
    }

    std::string_view take_line() {
        const std::string_view line = take_bytes(text_.find('\n', at_) - at_);
        ++at_;
        return line;
    }

    template <typename Length>
    Id take_string(ValueKind kind) {
        return graph_->add_string(kind, take_bytes(take<Length>()));
    }

    /// Where the top `count` values begin. They must all lie above the last mark.
    [[nodiscard]] std::size_t top(std::size_t count) const {
        if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) refuse("too few operands");
        return stack_.size() - count;
    }

    Id pop() {
        const Id id = stack_[top(1)];
        stack_.pop_back();
        return id;
    }

    void drop_from(std::size_t begin) {
        stack_.erase(stack_.begin() + static_cast<std::ptrdiff_t>(begin), stack_.end());
    }

    void push_mark() {
        if (marks_.size() == max_open_marks) refuse("its containers are nested too deeply");
        marks_.push_back(stack_.size());
    }

    std::size_t pop_mark() {
        if (marks_.empty()) refuse("no mark");
        const std::size_t mark = marks_.back();
        marks_.pop_back();
        return mark;
    }

    [[gnu::noinline]] Id rarer_atom(Opcode opcode) {
        switch (opcode) {
            case Opcode::none: return ValueGraph::none_id;
            case Opcode::newtrue: return ValueGraph::true_id;
            case Opcode::newfalse: return ValueGraph::false_id;
            case Opcode::long1: return long_integer(take_bytes(take<std::uint8_t>()));
            case Opcode::long4: return long_integer(take_bytes(take<std::uint32_t>()));
            case Opcode::text_int:
            case Opcode::text_long: return decimal_integer(take_line());
            case Opcode::binfloat: return graph_->add_real(std::bit_cast<double>(__builtin_bswap64(take<uint64_t>())));
            case Opcode::short_binstring:
            case Opcode::short_binunicode: return take_string<std::uint8_t>(ValueKind::text);
            case Opcode::binstring:
            case Opcode::binunicode: return take_string<std::uint32_t>(ValueKind::text);
            case Opcode::binunicode8: return take_string<std::uint64_t>(ValueKind::text);
            case Opcode::short_binbytes: return take_string<std::uint8_t>(ValueKind::bytes);
            case Opcode::binbytes: return take_string<std::uint32_t>(ValueKind::bytes);
            case Opcode::binbytes8: return take_string<std::uint64_t>(ValueKind::bytes);
            case Opcode::bytearray8: return take_string<std::uint64_t>(ValueKind::byte_array);
            default: refuse(fmt::format("unknown opcode {:#04x}", static_cast<int>(opcode)));
        }
    }

    Id long_integer(std::string_view bytes) {
        if (bytes.size() > 8) return graph_->add_string(ValueKind::big_integer, bytes);
        std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
        std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
        return graph_->add_integer(value);
    }

    /// Python 2 wrote long integers this way even in binary pickles, and protocol 1 writes booleans so.
    Id decimal_integer(std::string_view line) {
        if (line == "00" || line == "01") return line == "01" ? ValueGraph::true_id : ValueGraph::false_id;
        return add_decimal_integer(*graph_, line.substr(0, line.find('L')));
    }

    void step(Opcode opcode) {
        switch (opcode) {
            case Opcode::binint1: stack_.push_back(graph_->add_integer(take<std::uint8_t>())); break;
            case Opcode::binint2: stack_.push_back(graph_->add_integer(take<std::uint16_t>())); break;
            case Opcode::binint: stack_.push_back(graph_->add_integer(take<std::int32_t>())); break;

            case Opcode::memoize: memo_.push_back(stack_[top(1)]); break;
            case Opcode::binput: remember(take<std::uint8_t>()); break;
            case Opcode::long_binput: remember(take<std::uint32_t>()); break;
            case Opcode::binget: recall(take<std::uint8_t>()); break;
            case Opcode::long_binget: recall(take<std::uint32_t>()); break;
            case Opcode::mark: push_mark(); break;
            case Opcode::pop: pop(); break;
            case Opcode::pop_mark: drop_from(pop_mark()); break;
            case Opcode::dup: stack_.push_back(stack_[top(1)]); break;
            case Opcode::proto: take<std::uint8_t>(); break;
            case Opcode::frame: take<std::uint64_t>(); break;

            case Opcode::empty_tuple: collect(ValueKind::tuple, top(0)); break;
            case Opcode::tuple1: collect(ValueKind::tuple, top(1)); break;
            case Opcode::tuple2: collect(ValueKind::tuple, top(2)); break;
            case Opcode::tuple3: collect(ValueKind::tuple, top(3)); break;
            case Opcode::tuple: collect(ValueKind::tuple, pop_mark()); break;
            case Opcode::empty_list: collect(ValueKind::list, top(0)); break;
            case Opcode::list: collect(ValueKind::list, pop_mark()); break;
            case Opcode::empty_dict: collect(ValueKind::dict, top(0)); break;
            case Opcode::dict: collect(ValueKind::dict, pop_mark()); break;
            case Opcode::empty_set: collect(ValueKind::set, top(0)); break;
            case Opcode::frozenset: collect(ValueKind::frozen_set, pop_mark()); break;
            case Opcode::append: fill(ValueKind::list, top(1)); break;
            case Opcode::appends: fill(ValueKind::list, pop_mark()); break;
            case Opcode::setitem: fill(ValueKind::dict, top(2)); break;
            case Opcode::setitems: fill(ValueKind::dict, pop_mark()); break;
            case Opcode::additems: fill(ValueKind::set, pop_mark()); break;

            case Opcode::global:
                stack_.push_back(graph_->add_string(ValueKind::text, take_line()));
                stack_.push_back(graph_->add_string(ValueKind::text, take_line()));
                [[fallthrough]];
            case Opcode::stack_global: make_symbol(); break;
            case Opcode::reduce: make_object(false, ValueGraph::absent_id); break;
            case Opcode::newobj: make_object(true, ValueGraph::absent_id); break;
            case Opcode::newobj_ex: make_object(true, pop()); break;
            case Opcode::build: set_state(pop()); break;
            case Opcode::binpersid: stack_.push_back(persistent_value(*graph_, pop())); break;
            default: stack_.push_back(rarer_atom(opcode));
        }
    }

    void remember(std::size_t index) {
        if (index > at_) refuse("a memo index beyond all that came before");
        if (index >= memo_.size()) memo_.resize(index + 1, ValueGraph::absent_id);
        memo_[index] = stack_[top(1)];
    }

    void recall(std::size_t index) {
        if (index >= memo_.size() || memo_[index] == ValueGraph::absent_id) refuse("an unknown memo index");
        stack_.push_back(memo_[index]);
    }

    [[nodiscard]] std::span<const Id> members_from(std::size_t begin, ValueKind kind) const {
        if (kind == ValueKind::dict && (stack_.size() - begin) % 2 != 0) refuse("a key without a value");
        return std::span(stack_).subspan(begin);
    }

    /// Replaces the values from `begin` on with a container of them.
    void collect(ValueKind kind, std::size_t begin) {
        const Id container = graph_->add_parent(kind, members_from(begin, kind));
        drop_from(begin);
        stack_.push_back(container);
    }

    /// Moves the values from `begin` on into the container, or the object, below them.
    void fill(ValueKind kind, std::size_t begin) {
        const auto members = members_from(begin, kind);
        const Id target = stack_[top(members.size() + 1)];
        if (graph_->kind(target) == ValueKind::object && kind != ValueKind::set) {
            graph_->extend(members_of_object(*graph_, target, kind), members);
        } else if (graph_->kind(target) == kind) {
            graph_->extend(target, members);
        } else {
            refuse("members are added to something that cannot hold them");
        }
        drop_from(begin);
    }

    [[gnu::noinline]] void make_symbol() {
        for (const Id id : std::span(stack_).subspan(top(2))) {
            const ValueRef name = graph_->at(id);
            if (!name.is(ValueKind::text) || !is_symbol_name(name.as_string())) refuse("a class without a name");
        }
        collect(ValueKind::symbol, top(2));
    }

    void make_object(bool is_instance, Id keywords) {
        const Id arguments = pop();
        const Id callable = pop();
        if (graph_->kind(arguments) != ValueKind::tuple) refuse("arguments that are not a tuple");
        const Id object = graph_->add_object(callable, arguments, is_instance);
        if (keywords != ValueGraph::absent_id) graph_->set_part(object, ObjectPart::keywords, keywords);
        if (is_instance && arguments != ValueGraph::empty_tuple_id) recognize_instance(*graph_, object);
        const StandardType type = is_instance ? StandardType::other : type_of(callable);
        if (goes_through_operands(type)) {
            const ValueRef operands = graph_->at(arguments);
            for (std::size_t i = 0; i < std::min<std::size_t>(operands.size(), 2); ++i) count_work(operands[i]);
        }
        stack_.push_back(recognize_call(*graph_, object, type));
    }

    /// A few bytes of a pickle can hand one large operand to a class any number of times.
    [[gnu::noinline]] void count_work(ValueRef operand) {
        if (operand.is(ValueKind::text) || operand.is(ValueKind::bytes)) work_ += operand.as_string().size();
        if (operand.is(ValueKind::list) || operand.is(ValueKind::dict)) work_ += operand.size();
        if (work_ > 16 * (text_.size() + mebibyte)) {
            throw Error(ErrorKind::unsupported, "its shared values expand to many times the size of its pickle");
        }
    }

    void set_state(Id state) {
        const Id object = stack_[top(1)];
        if (graph_->kind(object) != ValueKind::object) refuse("state is given to a plain value");
        graph_->set_part(object, ObjectPart::state, state);
        const StandardType type = type_of(graph_->at(object).part(ObjectPart::callable).id());
        if (goes_through_operands(type)) count_work(graph_->at(state));
        recognize_state(*graph_, object, type);
    }

    StandardType type_of(Id callable) {
        auto& [known, type] = recent_types_[callable % recent_types_.size()];
        if (known != callable) type = standard_type_of(graph_->at(callable));
        known = callable;
        return type;
    }

    std::string_view text_;
    std::shared_ptr<ValueGraph> graph_;
    std::size_t at_ = 0;
    std::size_t work_ = 0;
    std::vector<Id> stack_;
    std::vector<std::size_t> marks_;
    std::vector<Id> memo_;
    /// A pickle has many objects of few classes.
    std::array<std::pair<Id, StandardType>, 61> recent_types_ = {};
};

}  // namespace

std::optional<Unpickled> try_unpickle(std::shared_ptr<const std::string> text) {
    try {
        return Unpickler(std::move(text)).run();
    } catch (const EndOfText&) {
        return std::nullopt;
    }
}

Unpickled unpickle(std::string text) {
    std::optional<Unpickled> result = try_unpickle(std::make_shared<const std::string>(std::move(text)));
    if (!result) throw Error(ErrorKind::damaged, "its pickle is truncated");
    return std::move(*result);
}

}  // namespace shardwright::pickle
