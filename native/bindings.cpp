// The engine as the module `tokenbundle._engine`. Published bundles call it, so within one INTERFACE number nothing
// here may change or go; additions are fine. No other file includes pybind11, which is slow to compile.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "decoder.h"
#include "documents.h"
#include "encoder.h"
#include "learner.h"
#include "merge_lines.h"
#include "sentencepiece.h"
#include "sieve.h"

namespace py = pybind11;
using namespace py::literals;
using namespace tokenbundle;

namespace {

constexpr int kInterface = 1;
constexpr size_t kMaxTextChars = 1'000'000'000;
constexpr size_t kShortChars = 1 << 12;  // Shorter work keeps the GIL: giving it up would cost more.

using Ids = std::vector<Id>;
using Triples = py::array_t<Id, py::array::c_style | py::array::forcecast>;  // rows of left, right and result ids

// A view of a str, which holds while the str lives.
Text text_of(PyObject* object) {
    if (!PyUnicode_Check(object)) throw py::type_error(std::string("text must be a str, not ") + Py_TYPE(object)->tp_name);
#if PY_VERSION_HEX < 0x030c0000
    if (PyUnicode_READY(object) < 0) throw py::error_already_set();
#endif
    const auto length = static_cast<size_t>(PyUnicode_GET_LENGTH(object));
    if (length > kMaxTextChars) throw py::value_error("a text is over the limit of 1,000,000,000 characters; cut it up");
    return {PyUnicode_DATA(object), length, static_cast<uint8_t>(PyUnicode_KIND(object)), PyUnicode_IS_ASCII(object) != 0};
}

py::object checked(PyObject* object) {
    if (!object) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(object);
}

// Views of a list of bytes or None. They hold while the list is unchanged.
std::vector<std::string_view> views_of(const py::list& tokens) {
    std::vector<std::string_view> views;
    for (const py::handle token : tokens)
        views.push_back(token.is_none() ? std::string_view() : std::string_view(token.cast<py::bytes>()));
    return views;
}

template <class Value>
Value named(const std::string& name, std::initializer_list<std::pair<const char*, Value>> values) {
    for (const auto& [known, value] : values)
        if (name == known) return value;
    throw py::value_error("unknown name: " + name);
}

Pattern known_pattern(const std::string& name) {
    if (const std::optional<Pattern> pattern = pattern_named(name)) return *pattern;
    throw py::value_error("unknown name: " + name);
}

// Makes lists of ids from a table of int objects, which is several times cheaper than making new ones.
class ListMaker {
public:
    explicit ListMaker(size_t size) : numbers_(size) {
        for (size_t id = 0; id < size; ++id) PyTuple_SET_ITEM(numbers_.ptr(), id, py::int_(id).release().ptr());
    }

    py::object list(std::span<const Id> prefix, std::span<const Id> ids, std::span<const Id> suffix) const {
        py::object list = checked(PyList_New(static_cast<Py_ssize_t>(prefix.size() + ids.size() + suffix.size())));
        PyObject_GC_UnTrack(list.ptr());  // Ints make no cycles, and the collector's passes over them cost more than all this.
        PyObject** out = PySequence_Fast_ITEMS(list.ptr());
        prefer_huge_pages(out, ids.size() * sizeof *out);
        PyObject* const* const numbers = PySequence_Fast_ITEMS(numbers_.ptr());
        const size_t known = numbers_.size();
        for (const std::span<const Id> part : {prefix, ids, suffix}) {
            for (size_t i = 0; i < part.size(); ++i) {
                // A rare id's int is seldom in the processor's cache, and its count is about to be written.
                if (i + kAhead < part.size() && part[i + kAhead] < known) TB_PREFETCH(numbers[part[i + kAhead]]);
                *out++ = part[i] < known ? Py_NewRef(numbers[part[i]]) : py::int_(part[i]).release().ptr();
            }
        }
        return list;
    }

private:
    static constexpr size_t kAhead = 24;
    py::tuple numbers_;
};

struct BoundRows {
    Rows rows;
    std::shared_ptr<const ListMaker> maker;

    py::list lists(const Ids& prefix, const Ids& suffix) const {
        py::list lists(rows.size());
        for (size_t row = 0; row < rows.size(); ++row)
            PyList_SET_ITEM(lists.ptr(), row, maker->list(prefix, rows[row], suffix).release().ptr());
        return lists;
    }

    py::list ones(size_t extra) const {
        const py::list one = py::cast(Ids{1});
        py::list lists(rows.size());
        for (size_t row = 0; row < rows.size(); ++row) {
            py::object list = checked(PySequence_Repeat(one.ptr(), static_cast<Py_ssize_t>(rows[row].size() + extra)));
            PyList_SET_ITEM(lists.ptr(), row, list.release().ptr());
        }
        return lists;
    }

    py::tuple matrix(const Ids& prefix, const Ids& suffix, size_t width, int64_t pad, bool left) const {
        if (rows.size() && width < prefix.size() + rows.longest() + suffix.size()) throw py::value_error("a row is too long");
        py::array_t<int64_t> ids({rows.size(), width}), mask({rows.size(), width});
        rows.write_matrix(prefix, suffix, width, pad, left, ids.mutable_data(), mask.mutable_data());
        return py::make_tuple(ids, mask);
    }

    // The flat ids, and the length of each row with its frame.
    template <class Out>
    py::tuple framed(const Ids& prefix, const Ids& suffix) const {
        const size_t frame = prefix.size() + suffix.size();
        py::array_t<Out> ids(static_cast<py::ssize_t>(rows.ids.size() + frame * rows.size()));
        py::array_t<int64_t> lengths(static_cast<py::ssize_t>(rows.size()));
        for (size_t row = 0; row < rows.size(); ++row) lengths.mutable_data()[row] = static_cast<int64_t>(rows[row].size() + frame);
        {
            Out* const out = ids.mutable_data();
            const py::gil_scoped_release released;
            dispatch([&](auto) { rows.write_framed(prefix, suffix, out); });
        }
        return py::make_tuple(ids, lengths);
    }

    // Hands the memory over to NumPy, which leaves no rows here.
    py::tuple arrays() {
        auto taken = std::make_unique<Rows>(std::exchange(rows, {}));
        taken->ids.shrink();
        const py::capsule owner(taken.get(), [](void* memory) { delete static_cast<Rows*>(memory); });
        const Rows& kept = *taken.release();
        return py::make_tuple(py::array_t<Id>(static_cast<py::ssize_t>(kept.ids.size()), kept.ids.data(), owner),
                              py::array_t<int64_t>(static_cast<py::ssize_t>(kept.offsets.size()), kept.offsets.data(), owner));
    }
};

class BoundEncoder {
public:
    BoundEncoder(const py::list& tokens, const Triples& triples, const std::string& rule, const std::string& pattern)
        : pattern_(known_pattern(pattern)), maker_(std::make_shared<ListMaker>(tokens.size())) {
        std::vector<Merge> merges;
        for (py::ssize_t row = 0; row * 3 < triples.size(); ++row)
            merges.push_back({triples.at(row, 0), triples.at(row, 1), triples.at(row, 2)});
        // The last two are "lowest" with all that the `tokenizers` library does, without and with its `ignore_merges`.
        const MergeRule merge_rule = named<MergeRule>(rule, {{"ranks", MergeRule::kByRank}, {"lowest", MergeRule::kLowestFirst}, {"order", MergeRule::kInOrder},
                                                             {"library", MergeRule::kLowestFirst}, {"library, whole", MergeRule::kLowestFirst}});
        Extras extras;
        extras.drops_missing_bytes = rule.starts_with("library");
        extras.whole_pieces = rule.ends_with("whole");
        vocabulary_ = std::make_shared<Vocabulary>(views_of(tokens), merges, merge_rule, extras);
        reset_cache(std::nullopt);
    }

    explicit BoundEncoder(const SentencePieceModel& model)
        : pattern_{.kind = Pattern::kSentencePiece, .bounds = model.bounds.get()}, maker_(std::make_shared<ListMaker>(model.vocabulary->given_ids())),
          vocabulary_(model.vocabulary), bounds_(model.bounds) {
        reset_cache(std::nullopt);
    }

    // Calls that are under way keep the encoder that they began with.
    void reset_cache(std::optional<size_t> capacity) {
        capacity_ = capacity.value_or(kMaxCacheEntries * usable_cores());
        encoder_ = std::make_shared<Encoder>(vocabulary_, pattern_, capacity_);
    }

    py::dict cache_info() const {
        const CacheCounts counts = encoder_->cache_counts();
        return py::dict("capacity"_a = capacity_, "entries"_a = counts.entries, "hits"_a = counts.hits,
                        "misses"_a = counts.misses, "payload_bytes"_a = counts.payload_bytes,
                        "max_payload_bytes"_a = PieceCache::max_payload_bytes(capacity_));
    }

    py::object encode(py::handle object) {
        const Item item = item_of(object);
        if (item.text.length > kShortChars) return maker_->list({}, encode_items({&item, 1}, kNoLimit, 0)[0], {});
        const std::shared_ptr<Encoder> encoder = encoder_;
        const Encoder::Loan worker(*encoder);
        Buffer<Id>& ids = worker->scratch_ids;
        ids.resize(0);
        worker->encode(item.text, kNoLimit, ids);
        return maker_->list({}, {ids.data(), ids.size()}, {});
    }

    BoundRows encode_rows(const py::object& sequence, std::optional<size_t> limit, size_t threads) {
        const py::tuple kept(sequence);  // Another thread may change the caller's list while this one reads the texts.
        std::vector<Item> items;
        items.reserve(kept.size());
        for (const py::handle item : kept)
            items.push_back(PyLong_CheckExact(item.ptr()) ? Item{{}, item.cast<Id>()} : item_of(item));
        return {encode_items(items, limit.value_or(kNoLimit), threads), maker_};
    }

    // The documents at `places` are not encoded: they take the rows of `given`, in order.
    BoundRows encode_documents(const Documents& documents, const std::vector<size_t>& places, const BoundRows& given, size_t threads) {
        if (places.size() != given.rows.size()) throw py::value_error("one row for each place is needed");
        std::vector<Item> items;
        for (size_t i = 0; i < documents.size(); ++i) items.push_back({documents.text(i)});
        for (const size_t place : places) items.at(place) = {};
        Rows rows = encode_items(items, kNoLimit, threads);
        return {places.empty() ? std::move(rows) : rows.replaced(places, given.rows), maker_};
    }

    const Vocabulary& byte_level_vocabulary() const { return bounds_ ? throw py::value_error("the vocabulary is not byte-level") : *vocabulary_; }

private:
    // For SentencePiece, a str of a class that has a true `follows` gets no dummy prefix.
    Item item_of(py::handle object) const {
        Text text = text_of(object.ptr());
        text.continues = bounds_ && !PyUnicode_CheckExact(object.ptr()) && py::getattr(object, "follows", py::none()).ptr() == Py_True;
        return {text};
    }

    Rows encode_items(std::span<const Item> items, size_t limit, size_t threads) {
        size_t chars = 0;
        for (const Item& item : items) chars += item.text.length;
        // The switch that people already set to keep transformers' tokenizers on one thread.
        if (const char* parallel = threads ? nullptr : std::getenv("TOKENIZERS_PARALLELISM"))
            if (std::strchr("fFnN0", *parallel)) threads = 1;
        const std::shared_ptr<Encoder> encoder = encoder_;
        std::optional<py::gil_scoped_release> released;
        if (chars > kShortChars) released.emplace();
        return encoder->encode(items, limit, threads);
    }

    Pattern pattern_;
    std::shared_ptr<const ListMaker> maker_;
    std::shared_ptr<const Vocabulary> vocabulary_;
    std::shared_ptr<const PieceBounds> bounds_;
    std::shared_ptr<Encoder> encoder_;
    size_t capacity_ = 0;
};

// The places of the texts that may have `start` in them.
std::vector<size_t> containing(const py::sequence& items, const std::u32string& start) {
    std::vector<size_t> places;
    for (size_t i = 0, size = items.size(); i < size; ++i) {
        const py::object item = items[i];
        if (!PyUnicode_Check(item.ptr())) continue;
        const Text text = text_of(item.ptr());
        if (start.size() > 1 ? contains(text, start[0], start[1])
                             : start.empty() || PyUnicode_FindChar(item.ptr(), start[0], 0, PY_SSIZE_T_MAX, 1) >= 0)
            places.push_back(i);
    }
    return places;
}

std::vector<size_t> sifted(const Sieve& sieve, const py::sequence& items) {
    std::vector<size_t> places;
    for (size_t i = 0, size = items.size(); i < size; ++i)
        if (const py::object item = items[i]; PyUnicode_Check(item.ptr()) && sieve.passes(text_of(item.ptr()))) places.push_back(i);
    return places;
}

// The places of the documents that pass a sieve whose heads are bytes or, with `nfc`, that NFC may change.
std::vector<size_t> doubtful(const Documents& documents, const Sieve& sieve, bool nfc) {
    std::vector<size_t> places;
    for (size_t i = 0; i < documents.size(); ++i)
        if (sieve.passes(documents.text(i)) || (nfc && is_unsettled(documents[i]))) places.push_back(i);
    return places;
}

std::optional<Documents> column_documents(const py::array_t<int64_t, py::array::c_style>& offsets, const py::array_t<uint8_t, py::array::c_style>& data) {
    const py::gil_scoped_release released;
    return read_column({offsets.data(), static_cast<size_t>(offsets.size())}, {reinterpret_cast<const char*>(data.data()), static_cast<size_t>(data.size())});
}

std::optional<BoundEncoder> sentencepiece_encoder(const py::bytes& proto) {
    const std::optional<SentencePieceModel> model = read_sentencepiece(std::string_view(proto));
    return model ? std::optional(BoundEncoder(*model)) : std::nullopt;
}

// The text of a list of plain ints that are all in the table. For anything else it gives None, and the caller says why.
py::object decode(const Decoder& decoder, const py::list& ids) {
    PyObject* const* const items = PySequence_Fast_ITEMS(ids.ptr());
    const auto id_at = [&](size_t i) {
        int overflow;
        return static_cast<uint64_t>(PyLong_CheckExact(items[i]) ? PyLong_AsLongAndOverflow(items[i], &overflow) : -1);
    };
    Buffer<char> bytes;
    if (!decoder.decode(ids.size(), id_at, bytes)) return py::none();
    return checked(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

std::optional<Triples> read_merges(const std::u32string& text, const std::u32string& alphabet, const py::list& tokens) {
    const std::optional<std::vector<Merge>> merges = read_merge_lines(text, alphabet, views_of(tokens));
    if (!merges) return std::nullopt;
    return Triples({merges->size(), size_t{3}}, reinterpret_cast<const Id*>(merges->data()));
}

// The byte offset of each piece of a text, and last its size.
py::array_t<uint32_t> split(py::handle text, const std::string& pattern) {
    Buffer<uint8_t> utf8;
    Splitter splitter;
    to_utf8(text_of(text.ptr()), utf8);
    const Buffer<uint32_t>& offsets = splitter.split(utf8.data(), utf8.size(), known_pattern(pattern));
    return py::array_t<uint32_t>(static_cast<py::ssize_t>(offsets.size()), offsets.data());
}

void count_documents(PieceCounter& counter, const Documents& documents) {
    std::vector<Text> texts;
    for (size_t i = 0; i < documents.size(); ++i) texts.push_back(documents.text(i));
    counter.add(texts);
}

void count_texts(PieceCounter& counter, const py::object& sequence) {
    const py::tuple kept(sequence);
    std::vector<Text> texts;
    for (const py::handle text : kept) texts.push_back(text_of(text.ptr()));
    const py::gil_scoped_release released;
    counter.add(texts);
}

}  // namespace

PYBIND11_MODULE(_engine, module) {
    module.attr("INTERFACE") = kInterface;
    py::dtype::of<Id>();  // pybind11 takes most of a millisecond to find NumPy's interface, the first time.
    py::register_local_exception<SurrogateError>(module, "SurrogateError", PyExc_UnicodeError);

    py::class_<BoundRows>(module, "Rows")
        .def("longest", [](const BoundRows& self) { return self.rows.longest(); })
        .def("join", [](BoundRows& self, const std::vector<size_t>& ends) { self.rows.join(ends); })
        .def("truncate", [](BoundRows& self, size_t limit, bool left) { self.rows.truncate(limit, left); })
        .def("filled", [](const BoundRows& self, const Ids& values) { return BoundRows{self.rows.filled(values), self.maker}; })
        .def("lists", &BoundRows::lists)
        .def("ones", &BoundRows::ones)
        .def("matrix", &BoundRows::matrix)
        .def("arrays", &BoundRows::arrays)
        .def("framed_uint16", &BoundRows::framed<uint16_t>)
        .def("framed_int32", &BoundRows::framed<int32_t>);

    // Only the tooling uses it. It is a sequence of str, and as a buffer it is their UTF-8, joined.
    py::class_<Documents>(module, "Documents", py::buffer_protocol())
        .def_buffer([](const Documents& self) { return py::buffer_info(static_cast<const uint8_t*>(self.bytes.data()), static_cast<py::ssize_t>(self.bytes.size())); })
        .def_static("of_text", &read_text, py::call_guard<py::gil_scoped_release>())
        .def_static("of_json_lines", &read_json_lines, py::call_guard<py::gil_scoped_release>())
        .def_static("of_column", &column_documents)
        .def_readonly("line_count", &Documents::line_count)
        .def("lines", [](const Documents& self) { return py::array_t<int64_t>(static_cast<py::ssize_t>(self.size()), self.lines.data()); })
        .def("doubtful", &doubtful, py::call_guard<py::gil_scoped_release>())
        .def("__len__", &Documents::size)
        .def("__getitem__", [](const Documents& self, size_t i) { return i < self.size() ? self[i] : throw py::index_error(); });

    py::class_<BoundEncoder>(module, "Encoder")
        .def(py::init<const py::list&, const Triples&, const std::string&, const std::string&>())
        .def("encode", &BoundEncoder::encode)
        .def("encode_rows", &BoundEncoder::encode_rows)
        .def("encode_documents", &BoundEncoder::encode_documents)
        .def_static("containing", &containing)
        .def("reset_cache", &BoundEncoder::reset_cache)
        .def("cache_info", &BoundEncoder::cache_info);

    py::class_<Decoder>(module, "Decoder")
        .def(py::init([](const py::list& tokens) { return Decoder(views_of(tokens)); }))
        .def("decode", &decode);

    // Only the tooling calls these two; engine/learning.py says how.
    py::class_<PieceCounter>(module, "PieceCounter")
        .def(py::init([](const std::string& pattern, bool in_parts, size_t own_pieces) {
                 return std::make_unique<PieceCounter>(known_pattern(pattern), in_parts ? Cutting::kParts : Cutting::kLongPieces, own_pieces);
             }), "pattern"_a, "in_parts"_a, "own_pieces"_a = PieceCounter::kOwnPieces)
        .def("add", &count_documents, py::call_guard<py::gil_scoped_release>())
        .def("add", &count_texts)
        .def("add_saved", &PieceCounter::add_saved, py::call_guard<py::gil_scoped_release>())
        .def("save", [](PieceCounter& self) { return py::bytes(self.save()); });

    py::class_<Learner>(module, "Learner")
        .def(py::init<Id, size_t>())
        .def("add_ids", [](Learner& self, const Ids& ids, uint64_t count) { self.add(ids, count); })
        .def("add_pieces", [](Learner& self, PieceCounter& counter, const BoundEncoder* encoder) {
            self.add(counter, encoder ? &encoder->byte_level_vocabulary() : nullptr);
        }, py::call_guard<py::gil_scoped_release>())
        .def("take_best", &Learner::take_best, py::call_guard<py::gil_scoped_release>())
        .def("merge", &Learner::merge, py::call_guard<py::gil_scoped_release>());

    module.def("read_merges", &read_merges);
    module.def("splitter_for", [](const std::vector<std::string>& regexes) { return name_of_splits(regexes); });
    module.def("sentencepiece_encoder", &sentencepiece_encoder);
    module.def("unsettled_spans", [](py::handle text) { return unsettled_spans(text_of(text.ptr())); });
    py::class_<Sieve>(module, "Sieve").def(py::init<std::vector<std::u32string>>()).def("__call__", &sifted);

    // For the tooling and the tests.
    module.def("usable_cores", &usable_cores);
    module.def("quota_in_cores", &quota_in_cores);
    module.def("safe_cut", [](py::handle text, size_t from, const std::string& pattern) {
        return safe_cut(text_of(text.ptr()), std::max<size_t>(from, 1), known_pattern(pattern));
    });
    module.def("split", &split);
    module.def("instruction_sets", [] { return vector_set() ? std::vector{"plain", vector_set()} : std::vector{"plain"}; });
    module.def("use_instruction_set", [](const std::string& name) {
        if (name != "plain" && (!vector_set() || name != vector_set())) throw py::value_error("this processor lacks " + name);
        use_vectors = name != "plain";
    });
}
