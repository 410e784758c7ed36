// A refusal's remedies are buttons, and what is lost or replaced is said in its colour.

#include <QApplication>

#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

/// Its weight is too large for float16.
fs::path loud_model(const fs::path& target) {
    return saved_by_four_ranks({floats("w.weight", {8, 8}, [](int) { return 1e6F; })}, target);
}

/// Leaves the page with the refusal that only the numbers show.
void overflow(User& user, const fs::path& source) {
    user.open_to_convert(source);
    user.choose("data type", "float16");
    user.click("convert");
    user.wait_for_jobs();
}

}  // namespace

class RemediesTest : public QObject {
    Q_OBJECT

private slots:
    void a_refusal_while_writing_is_mended_by_its_button() {
        const TemporaryFolder folder;
        User user;
        overflow(user, loud_model(folder / "loud"));
        QCOMPARE(names_in(folder.path()), Names{"loud"});
        QCOMPARE(user.tone_of("plan summary", "float16"), "bad");
        QVERIFY(user.message("plan summary").find("--") == std::string::npos);
        user.click("--dtype bfloat16");
        QCOMPARE(user.the<QComboBox>("data type").currentText(), "bfloat16");
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(user.tone_of("jobs", "Wrote"), "good");
    }

    void an_allowed_harm_is_shown_and_lapses_with_its_cause() {
        const TemporaryFolder folder;
        User user;
        overflow(user, loud_model(folder / "loud"));
        user.click("--allow cast-overflow");
        user.type("target", (folder / "elsewhere").c_str());
        QVERIFY(user.the<QPushButton>("allowed harm").isVisible() && user.command_has("--allow cast-overflow"));
        user.click("convert");
        user.wait_for_jobs();
        QVERIFY(fs::exists(folder / "elsewhere"));
        QCOMPARE(user.tone_of("jobs", "Wrote"), "plain");
        QCOMPARE(user.tone_of("jobs", "Allowed"), "bad");

        const std::vector<std::function<void()>> changes{
            [&] { user.click("allowed harm"); }, [&] { user.type("layout", "fsdp=2"); }, [&] { user.shortcut("F5"); }};
        user.type("target", "");
        for (const auto& change : changes) {
            if (!user.command_has("--allow")) {
                user.click("convert");
                user.wait_for_jobs();
                user.click("--allow cast-overflow");
            }
            QVERIFY(user.command_has("--allow"));
            change();
            QVERIFY(!user.command_has("--allow"));
        }
    }

    void the_buttons_of_an_earlier_form_do_nothing() {
        const TemporaryFolder folder;
        User user;
        overflow(user, loud_model(folder / "loud"));
        user.the<QSpinBox>("FSDP").setValue(2);
        user.click("--allow cast-overflow");
        QVERIFY(!user.command_has("--allow"));
    }

    void a_merge_that_would_lose_its_update_offers_a_wider_type() {
        const TemporaryFolder folder;
        User user;
        VERIFY_STATUS(run_cli({"convert", peft("base"), folder / "narrow/", "--dtype", "bfloat16"}), 0);
        user.open(folder / "narrow");
        user.open(peft("adapter"), Page::merge);
        user.type<QDoubleSpinBox>("scale", "0.001");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
        user.click("--allow update-lost");
        QVERIFY(user.the<QPushButton>("merge").isEnabled() && user.command_has("--allow update-lost"));
        user.type<QDoubleSpinBox>("scale", "0.002");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled() && !user.command_has("--allow"));
        user.click("--dtype float32");
        QVERIFY(user.the<QPushButton>("merge").isEnabled() && user.command_has("--dtype float32"));
    }

    void a_remedy_that_needs_a_choice_unfolds_its_field_and_goes_there() {
        User user;
        user.open_to_convert(tiny_llama());
        auto& card = user.the<gui::MessageCard>("plan summary");
        const gui::Lines refusal{{"No.",
                                  gui::Tone::bad,
                                  {{"recipe", "FILE", "Name a recipe"},
                                   {"exclude", "*.bias", "Leave them out"},
                                   {"threads", "2", "Use fewer"}}}};
        card.setLines(refusal);
        user.wait();
        VERIFY_MENTIONS(user.message("plan summary"), "--threads 2");
        user.click("--recipe FILE");
        QCOMPARE(user.window.focusWidget()->objectName(), "recipe");
        QVERIFY(!user.window.focusWidget()->visibleRegion().isEmpty() && !user.command_has("--recipe"));
        user.type("leave out", "*.step");
        card.setLines(refusal);
        user.wait();
        user.click("--exclude '*.bias'");
        QCOMPARE(user.the<QLineEdit>("leave out").text(), "*.step *.bias");
    }

    void a_taken_target_keeps_the_plan_and_replacing_it_is_announced() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(tiny_llama());
        user.type("target", loud_model(folder / "taken").c_str());
        QVERIFY(user.the<QWidget>("planned shards").isVisible() && !user.the<QPushButton>("convert").isEnabled());
        QCOMPARE(user.tone_of("plan summary", "Replaces"), "");
        user.click("--force");
        QCOMPARE(user.tone_of("plan summary", QString("Replaces ") + (folder / "taken").c_str()), "bad");
        user.click("convert");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "Replaced");
        QCOMPARE(fingerprint_of(folder / "taken"), fingerprint_of(tiny_llama()));
    }

    void replacing_is_not_advised_where_it_would_be_refused() {
        const TemporaryFolder folder;
        write_file(folder / "papers/thesis.tex", "old");
        User user;
        user.open_to_convert(tiny_llama());
        for (const fs::path& target :
             {folder / "papers", folder.copy(tiny_llama().parent_path() / "tiny-run", "run")}) {
            user.type("target", target.c_str());
            QVERIFY(user.window.findChild<QPushButton*>("--force") == nullptr);
            user.click("force");
            QVERIFY(user.the<QWidget>("planned shards").isVisible() && !user.the<QPushButton>("convert").isEnabled());
        }
    }

    void too_little_room_keeps_the_plan() {
        const TemporaryFolder folder;
        // A safetensors file whose tensor is a hole, which takes no room until it is copied.
        const std::int64_t bytes = static_cast<std::int64_t>(fs::space(folder.path()).available) + 64 * gibibyte;
        std::string header = fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", bytes);
        header.resize(200, ' ');
        write_file(folder / "huge.safetensors", std::string("\xc8\0\0\0\0\0\0\0", 8) + header);
        fs::resize_file(folder / "huge.safetensors", 208 + bytes);
        gui::MainWindow window;
        window.open((folder / "huge.safetensors").c_str());
        window.showPage(Page::convert);
        window.show();
        User::wait_until([&] { return !window.isBusy(); });
        window.chooseGoal(gui::Goal::custom);
        const auto* page = window.findChild<gui::ConvertPage*>();
        const auto* card = page->findChild<gui::MessageCard*>();
        User::wait_until([&] { return card->text().contains("Writes"); });
        VERIFY_MENTIONS(card->text().toStdString(), "too little room");
        QVERIFY(page->findChild<QWidget*>("planned shards")->isVisible());
        QVERIFY(!page->findChild<QPushButton*>("convert")->isEnabled());
    }

    void each_line_of_an_outcome_has_the_colour_of_its_weight() {
        api::ConvertReport report;
        report.notices = {note("a", "Routine.")};
        report.omissions = {{"asked", {"x"}, Omission::Kind::asked}, {"the same", {"y"}, Omission::Kind::redundant}};
        const auto tones = [&] {
            std::vector<gui::Tone> all;
            for (const auto& line : gui::outcome_lines(report).news) all.push_back(line.tone);
            return all;
        };
        using enum gui::Tone;
        QVERIFY(tones() == (std::vector{good, plain}));
        report.omissions.push_back({"no place", {"z"}});
        QVERIFY(tones() == (std::vector{plain, warning, plain}));
        report.omissions.clear();
        report.notices.push_back(note("job-flags", "Give the job these flags."));
        QVERIFY(tones() == (std::vector{good, plain}));
        report.notices.pop_back();
        report.notices.push_back(shardwright::warning("b", "Mind."));
        report.notices.push_back({"c", Severity::harm, "Broken."});
        QVERIFY(tones() == (std::vector{plain, bad, warning}));
    }
};

SHARDWRIGHT_SUITE(RemediesTest)

}  // namespace shardwright::test

#include "remedies_test.moc"
