#include <fmt/format.h>

#include "converters/containers/crc32c.h"
#include "converters/containers/zarr/array.h"
#include "core/checkpoint/soundness.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"
#include "tests/support/zstd_frames.h"

namespace shardwright::test {
namespace {

using zarr::AbsentChunk;

/// Six bytes in two chunks, the second of which reaches past the end.
constexpr std::string_view version_2 =
    R"({"zarr_format": 2, "shape": [6], "chunks": [4], "dtype": "|u1", "order": "C", "compressor": null,
        "filters": null, "fill_value": 0})";
/// The same, with both chunks in one file.
constexpr std::string_view version_3 =
    R"({"zarr_format": 3, "shape": [6], "data_type": "uint8", "fill_value": 0, "chunk_key_encoding": {"name": "default"},
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8]}},
        "codecs": [{"name": "sharding_indexed", "configuration": {"chunk_shape": [4], "codecs": [{"name": "bytes"}],
                    "index_codecs": [{"name": "bytes"}, {"name": "crc32c"}]}}]})";

std::string replaced(std::string_view text, std::string_view part, std::string_view with) {
    return std::string(text).replace(text.find(part), part.size(), with);
}

std::string with_table(const std::string& chunks, std::initializer_list<std::int64_t> rows) {
    std::string table;
    for (const std::int64_t number : rows) append(table, number);
    append(table, crc32c_of(table));
    return chunks + table;
}

/// The elements of the array "w" that is made of `files`. Throws its first damage.
std::string elements_of(const std::map<std::string, std::string_view>& files,
                        AbsentChunk absent = AbsentChunk::is_damage) {
    const TemporaryFolder folder;
    for (const auto& [name, content] : files) write_file(folder / "w" / name, content);
    Checkpoint checkpoint = checkpoint_of({zarr::open_array(*folder_store(folder.path()), "w", absent).tensor});
    check_index(checkpoint);
    checkpoint.require_sound();
    return bytes_of(checkpoint.tensors.front());
}

/// The chunk at `origin`, with filler where it reaches past the array.
std::string padded_chunk(const Array& array, const Dims& origin, const Dims& shape) {
    std::string bytes;
    for (const Dims& index : indices_in({origin, shape})) {
        bytes += holds(Box::whole(array.shape), index) ? array.element(index) : "??";
    }
    return bytes;
}

}  // namespace

class ZarrTest : public QObject {
    Q_OBJECT

private slots:
    void any_grid_gives_the_elements_that_a_naive_loop_stored() {
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            const Array array = random_array(dice, "w", DType::bfloat16, random_shape(dice, 6));
            Dims chunk;
            Dims grid;
            for (const std::int64_t extent : array.shape) {
                chunk.push_back(dice.between(2, 7));
                grid.push_back((extent + chunk.back() - 1) / chunk.back());
            }
            const bool is_zstd = dice.one_in(2);
            const TemporaryFolder folder;
            write_file(folder / "item/w/.zarray",
                       fmt::format(R"({{"zarr_format": 2, "shape": [{}], "chunks": [{}], "dtype": "bfloat16",
                                       "order": "C", "compressor": {}, "filters": null, "fill_value": null}})",
                                   fmt::join(array.shape, ","), fmt::join(chunk, ","),
                                   is_zstd ? R"({"id": "zstd"})" : "null"));
            Names names;
            for (Dims cell : indices_in(Box::whole(grid))) {
                names.push_back("item/w/" + (cell.empty() ? "0" : fmt::to_string(fmt::join(cell, "."))));
                for (std::size_t axis = 0; axis < cell.size(); ++axis) cell[axis] *= chunk[axis];
                const std::string bytes = padded_chunk(array, cell, chunk);
                write_file(folder / names.back(), is_zstd ? zstd_frame(bytes) : bytes);
            }
            const zarr::Array opened = zarr::open_array(*folder_store(folder.path()), "item/w", AbsentChunk::is_damage);
            QCOMPARE(bytes_of(opened.tensor), array.bytes);
            QCOMPARE(opened.tensor.source->shards().back().file->name(), names.back());
            QCOMPARE(opened.files.size(), names.size() + 1);
        }
    }

    void an_absent_chunk_is_zeros_only_where_the_writer_may_have_left_it_out() {
        const auto fill = AbsentChunk::is_fill_value;
        QCOMPARE(elements_of({{".zarray", version_2}, {"1", "ef??"}}, fill), std::string("\0\0\0\0ef", 6));
        VERIFY_REFUSED(elements_of({{".zarray", version_2}, {"1", "ef??"}}), "w/0 is missing");
        VERIFY_REFUSED(elements_of({{".zarray", replaced(version_2, ": 0", ": null")}}, fill), "w/0 is missing");
        VERIFY_REFUSED(elements_of({{".zarray", replaced(version_2, ": 0", ": 7")}}, fill), "w/0", "fill value 7");
    }

    void a_chunk_of_another_size_is_damage() {
        VERIFY_REFUSED(elements_of({{".zarray", version_2}, {"0", "abcd"}, {"1", "ef"}}), "w/1 is truncated");
        VERIFY_REFUSED(elements_of({{".zarray", version_2}, {"0", "abcde"}, {"1", "ef??"}}), "w/0", "has 5 bytes");
    }

    void chunks_in_one_file_are_found_by_its_table() {
        QCOMPARE(crc32c_of("123456789"), 0xe3069283);
        const auto read = [](const std::string& file, AbsentChunk absent = AbsentChunk::is_damage) {
            return elements_of({{"zarr.json", version_3}, {"c/0", file}}, absent);
        };
        QCOMPARE(read(with_table("ef??abcd", {4, 4, 0, 4})), "abcdef");
        QCOMPARE(read(with_table("abcd", {0, 4, -1, -1}), AbsentChunk::is_fill_value), std::string("abcd\0\0", 6));
        VERIFY_REFUSED(read(with_table("abcd", {0, 4, -1, -1})), "c/0", "[4:6] is missing");
        VERIFY_REFUSED(read(with_table("abcd", {0, 4, 900, 4})), "c/0", "points outside");
        VERIFY_REFUSED(read(replaced(with_table("ef??abcd", {4, 4, 0, 4}), "d\4", "d\2")), "c/0", "checksum");
        VERIFY_REFUSED(read("abcd"), "c/0 is truncated");
    }

    void what_cannot_be_decoded_is_refused_by_name_data() {
        QTest::addColumn<std::string>("metadata");
        QTest::addColumn<std::string>("cause");
        const auto row = [](std::string_view text, const char* part, const char* with, const std::string& cause) {
            QTest::newRow(cause.c_str()) << replaced(text, part, with) << cause;
        };
        row(version_2, R"("compressor": null)", R"("compressor": {"id": "lzma"})", "compressor 'lzma'");
        row(version_2, R"("filters": null)", R"("filters": [{"id": "delta"}])", "delta");
        row(version_2, R"("C")", R"("F")", "order 'F'");
        row(version_2, "|u1", "int4", "dtype 'int4'");
        row(version_2, "|u1", "<U8", "dtype '<U8'");
        row(version_2, "[4]", "[0]", "chunks of 0");
        row(version_2, "[4]", "[2, 2]", "cannot make an array of 6");
        row(version_2, "[6]", "[4000000000000]", "the limit is");
        row(version_2, "}", "", "not valid JSON");
        row(version_3, R"({"name": "bytes"}],)", R"({"name": "bytes"}, {"name": "bz2"}],)", "codec 'bz2'");
        row(version_3, R"([{"name": "bytes"})", R"([{"name": "transpose"}, {"name": "bytes"})", "codec 'transpose'");
        row(version_3, "regular", "rectilinear", "chunk grid 'rectilinear'");
        row(version_3, "[4]", "[3]", "chunks of 3 in files of 8");
    }
    void what_cannot_be_decoded_is_refused_by_name() {
        QFETCH(std::string, metadata);
        QFETCH(std::string, cause);
        VERIFY_REFUSED(elements_of({{".zarray", metadata}}), "w/.zarray", cause);
    }
};

SHARDWRIGHT_SUITE(ZarrTest)

}  // namespace shardwright::test

#include "zarr_test.moc"
