// Small files that ask for a great deal. docs/limits.md states what is refused.

#include <fmt/format.h>
#include <zlib.h>

#include <numeric>

#include "converters/containers/crc32c.h"
#include "core/base/little_endian.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"
#include "tests/support/torch_archive.h"

namespace shardwright::test {
namespace {

using namespace std::string_literals;

/// With at most 1 GiB of memory and a minute of CPU. The sanitizers reserve terabytes, so they get no cap on memory.
Outcome run_capped(Names arguments) {
#ifdef SHARDWRIGHT_SANITIZED
    const std::string caps = "ulimit -t 120";
#else
    const std::string caps = "ulimit -t 60 && ulimit -d 1048576";
#endif
    arguments.insert(arguments.begin(),
                     {"-c", caps + R"( && exec "$0" "$@" --threads 2)", built_program("shardwright")});
    return run_program("/bin/sh", arguments);
}

std::string repeated(std::string_view part, int times) {
    std::string whole;
    while (times-- > 0) whole += part;
    return whole;
}

// Pieces of pickles, as Python's pickletools names them.
const std::string dup_tuple2 = "2\x86";
const std::string tuple1 = "\x85";
const std::string put = "q\1";
const std::string get = "h\1";

std::string text(const std::string& content) {
    std::string opcode = "X";
    append(opcode, static_cast<std::uint32_t>(content.size()));
    return opcode + content;
}

std::string dict(const std::string& keys_and_values) {
    return "}(" + keys_and_values + "u";
}

std::string instance(const std::string& attributes) {
    return "cm\nC\n)\x81" + dict(attributes) + "b";
}

/// `shape` and `strides` are the elements of tuples.
std::string tensor(const std::string& shape = "K\1", const std::string& strides = "K\1") {
    const std::string storage = "(" + text("storage") + "ctorch\nFloatStorage\n" + text("0") + text("cpu") + "M\0\1tQ"s;
    return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\0("s + shape + "t(" + strides + "t\x89}tR";
}

/// Distinct keys, each with `value`.
std::string many_entries(int count, const std::string& value) {
    std::string entries;
    for (int i = 0; i < count; ++i) entries += text(std::to_string(i)) + value;
    return entries;
}

std::string torch_file_of(const std::string& value) {
    return torch_archive("\x80\2" + dict(text("x") + value) + ".");
}

/// Its directory says that the pickle is deflated, and has 1 GiB.
std::string with_vast_pickle(std::string archive) {
    const std::size_t entry = archive.find("PK\1\2");
    return archive.replace(entry + 10, 1, "\x08").replace(entry + 24, 4, "\0\0\0\x40"s);
}

std::string safetensors(const std::string& header) {
    std::string file;
    append(file, std::uint64_t{header.size()});
    return file + header + "0000";
}

/// Every tensor has the same 20,000 chunks.
std::string dcp_index_with_shared_chunks() {
    const std::string chunk = instance(text("offsets") + "K\0\x85"s + text("sizes") + "K\1\x85");
    const std::string entry =
        instance(text("properties") + instance(text("dtype") + "ctorch\nfloat32\n") + text("size") + "K\1\x85" +
                 text("chunks") + "](" + chunk + repeated("2", 20'000) + "e");
    const std::string tensors = dict(text("first") + entry + put + many_entries(20'000, get));
    return "\x80\2" + instance(text("state_dict_metadata") + tensors + text("storage_data") + "}") + ".";
}

/// An OCDBT manifest of `blocks` times 128 KiB of zeros, each in four bytes of zstd.
std::string compressed_manifest(int blocks) {
    const std::string frame = "\x28\xb5\x2f\xfd\0\x58"s + repeated("\2\0\x10\0"s, blocks) + "\1\0\0"s;
    std::string file = "\x0c\xdb\x3a\x2a";
    append(file, std::uint64_t{18 + frame.size()});
    file += "\0\1"s + frame;
    append(file, crc32c_of(file));
    return file;
}

std::string tar_member(const std::string& name, char type, std::size_t size) {
    std::string header(512, '\0');
    header.replace(0, name.size(), name).replace(124, 11, fmt::format("{:011o}", size)).replace(148, 8, 8, ' ');
    header[156] = type;
    return header.replace(148, 6, fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
}

/// 300 members, each with a name of a MiB.
void write_gzipped_tar(const fs::path& path) {
    constexpr std::size_t name_bytes = 1 << 20;
    const std::string member =
        tar_member("name", 'L', name_bytes) + std::string(name_bytes, 'n') + tar_member("n", '0', 0);
    gzFile file = gzopen(path.c_str(), "wb1R");
    for (int i = 0; i < 300; ++i) gzwrite(file, member.data(), static_cast<unsigned>(member.size()));
    gzclose(file);
}

void add(const char* name, const char* file, const std::string& content, const char* cause) {
    QTest::newRow(name) << QByteArray(file) << QByteArray::fromStdString(content) << QByteArray(cause);
}

void add_pickles() {
    const char* const pt = "model.pt";
    add("doubling numbers", pt, torch_file_of("K\1" + repeated(dup_tuple2, 60)), "shared");
    add("doubling tensors", pt, torch_file_of(tensor() + repeated(dup_tuple2, 60)), "shared");
    add("doubling long text", pt, torch_file_of(text(std::string(1 << 20, 'a')) + repeated(dup_tuple2, 16)), "shared");
    add("doubling long keys", pt, torch_file_of(dict(text(std::string(1 << 20, 'a')) + "N") + repeated(dup_tuple2, 16)),
        "shared");
    add("one list under many names", pt,
        torch_file_of(dict(text("t") + tensor() + text("l") + "](" + repeated("N", 50'000) + "e" + put +
                           many_entries(50'000, get))),
        "shared");
    add("one text encoded many times", pt,
        torch_file_of("](" + text(std::string(1 << 20, 'a')) + text("latin1") + "\x86" + put +
                      repeated("c_codecs\nencode\n" + get + "R", 20'000) + "e"),
        "shared");
    add("a list that holds itself", pt, torch_file_of("]" + put + get + "a"), "holds itself");
    add("a cycle with a tensor", pt, torch_file_of("]" + put + "(" + tensor() + get + get + "e"), "holds itself");
    add("deep tuples", pt, torch_file_of("N" + repeated(tuple1, 1'000'000)), "200 deep");
    add("deep marks", pt, torch_file_of(repeated("(", 1'000'000)), "nested");
    add("a compressed pickle", pt, with_vast_pickle(torch_file_of("N")), "decompresses to");
    add("a long class name", pt, torch_file_of("cm\n" + std::string(2000, 'C') + "\n"), "class");
    add("many axes", pt, torch_file_of(tensor(repeated("K\1", 100), repeated("K\1", 100))), "100 axes");
    add("an exabyte from one element", pt, torch_file_of(tensor(repeated("J\0\0\0\x20"s, 2), repeated("K\0"s, 2))),
        "expands");
    add("shared chunks", ".metadata", dcp_index_with_shared_chunks(), "shared");
}

}  // namespace

class LimitsTest : public QObject {
    Q_OBJECT

private slots:
    void what_is_past_a_limit_is_refused_under_caps_on_memory_and_time_data() {
        QTest::addColumn<QByteArray>("file");
        QTest::addColumn<QByteArray>("content");
        QTest::addColumn<QByteArray>("cause");
        add_pickles();
        const char* const hf = "model.safetensors";
        add("a long header", hf, "\0\0\0\xf0\0\0\0\0{}"s, "limit");
        add("a deep header", hf, safetensors("{\"x\":" + repeated("[", 500'000) + repeated("]", 500'000) + "}"),
            "nested");
        add("many axes in a header", hf,
            safetensors(R"({"x":{"dtype":"F32","data_offsets":[0,4],"shape":[1)" + repeated(",1", 99) + "]}}"),
            "100 axes");
        add("a long series", "model-000001-of-999999.safetensors", safetensors("{}"), "limit");
        add("deep msgpack", "flax_model.msgpack", repeated("\x81\xa1k", 500'000) + "\1", "nested");
    }
    void what_is_past_a_limit_is_refused_under_caps_on_memory_and_time() {
        QFETCH(QByteArray, file);
        QFETCH(QByteArray, content);
        QFETCH(QByteArray, cause);
        const TemporaryFolder folder;
        const fs::path path = folder / "input" / file.toStdString();
        write_file(path, content.toStdString());
        for (const Names& command : {Names{"ls", path, "--sha256"}, Names{"stats", path}}) {
            const Outcome outcome = run_capped(command);
            VERIFY_STATUS(outcome, 2);
            VERIFY_MENTIONS(outcome.err, file.constData(), cause.constData());
            QVERIFY(outcome.err.size() < 2000);
        }
    }

    void a_compressed_index_cannot_fill_the_memory_or_the_time() {
        const TemporaryFolder folder;
        const fs::path checkpoint = folder.copy(corpus_folder() / "orbax-deep-btree/ckpt", "ckpt");
        for (const auto& [blocks, cause] : {std::pair(2048, "268 MB"), std::pair(1 << 20, "decompress to more than")}) {
            write_file(checkpoint / "manifest.ocdbt", compressed_manifest(blocks));
            const Outcome outcome = run_capped({"ls", checkpoint, "--sha256"});
            VERIFY_STATUS(outcome, 2);
            VERIFY_MENTIONS(outcome.err, "manifest.ocdbt", cause, "limit");
        }
    }

    void a_gzipped_tar_cannot_fill_the_memory_with_names() {
        const TemporaryFolder folder;
        write_gzipped_tar(folder / "model.nemo");
        const Outcome outcome = run_capped({"ls", folder / "model.nemo"});
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, "model.nemo", "list of members", "limit");
    }

    void modest_sharing_is_no_fault() {
        const TemporaryFolder folder;
        write_file(folder / "model.pt", torch_file_of("](](" + repeated("K\7", 200) + "e" + repeated("2", 199) + "e"));
        const Outcome outcome = run_capped({"ls", folder / "model.pt", "--json"});
        VERIFY_STATUS(outcome, 0);
        QCOMPARE(outcome.json()["values"].toObject().size(), 200 * 200);
    }

    void an_object_that_is_its_own_argument_is_shown_in_short() {
        const TemporaryFolder folder;
        write_file(folder / "model.pt", torch_file_of("cm\nC\n]" + put + tuple1 + "R" + get + "q\2" + "0q\3h\2h\3a0"));
        const Outcome outcome = run_capped({"show", folder / "model.pt", "x"});
        VERIFY_STATUS(outcome, 0);
        VERIFY_MENTIONS(outcome.out, "m.C([m.C([", "…");
    }

    void a_pickle_that_names_os_system_is_listed_and_converted_as_inert_data() {
        const TemporaryFolder folder;
        const std::string command = "touch " + (folder / "called").string();
        const std::string call = "cos\nsystem\n" + text(command) + tuple1 + "R";
        write_file(folder / "model.pt",
                   torch_archive("\x80\2" + dict(text("w") + tensor() + text("hook") + call) + "."));
        VERIFY_STATUS(run_cli({"convert", folder / "model.pt", folder / "dcp", "--to", "dcp"}), 0);
        for (const char* checkpoint : {"model.pt", "dcp"}) {
            const Outcome listed = run_cli({"ls", folder / checkpoint, "--json"});
            VERIFY_STATUS(listed, 0);
            QCOMPARE(listed.json()["values"].toObject()["hook"].toString().toStdString(),
                     "os.system('" + command + "')");
        }
        QCOMPARE(names_in(folder.path()), (Names{"dcp", "model.pt"}));
    }
};

SHARDWRIGHT_SUITE(LimitsTest)

}  // namespace shardwright::test

#include "limits_test.moc"
