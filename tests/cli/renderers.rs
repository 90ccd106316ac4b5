//! The forms of a report, saved reports, schemas and completions.

use fpaudit::number::Format;
use fpaudit::scenario::builtin;

use crate::support::Sandbox;
use crate::sweeps::{cases, swept};

const EXPORTS: &str = "--export r.json --export r.xml --export r.md --export r.html --export r.csv";

/// Written by the first release. It is never to be regenerated.
const VERSION_1: &str = include_str!("../fixtures/report-v1.json");

const MARKUP: &str = "=1+<script>|`x` ]]> & \"q\" [a](b)\u{1b}[31m";

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}

/// A sweep with markup in its names, in which one of two cases breaks a limit, in every form.
fn exported() -> Sandbox {
    let sandbox = swept("k = [16, 64]\ndescription = ['<script>']");
    let name = serde_json::to_string(MARKUP).unwrap();
    let text = read(&sandbox, "s.toml").replace("\"v1.2\"", &name);
    sandbox.write("<script>.toml", format!("title = {name}\nlimits.max_abs = 2e-6\n{text}"));
    let finished = sandbox.run(&format!("run '<script>.toml' {EXPORTS}"));
    assert!(finished.status == 1 && finished.stdout.contains("1 of 2 cases"), "{finished:?}");
    assert!(!finished.stdout.contains('\u{1b}'));
    sandbox
}

#[test]
fn names_stay_text_in_every_form() {
    let sandbox = exported();
    for file in ["r.xml", "r.html"] {
        let text = read(&sandbox, file);
        assert!(!text.contains("<script") && !text.contains('\u{1b}'), "{file}");
    }
    let markdown = read(&sandbox, "r.md");
    let prose = || markdown.lines().filter(|line| !line.starts_with("    "));
    assert!(
        prose().all(|line| !line.contains("<script") && !line.contains("[a](b)")),
        "{markdown}"
    );
    let row = prose().find(|line| line.contains("| cpu |") && line.contains("script")).unwrap();
    assert_eq!(row.replace("\\|", "").matches('|').count(), 8, "{row}");

    let mut table = csv::Reader::from_path(sandbox.path("r.csv")).unwrap();
    let rows: Vec<_> = table.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 4);
    assert!(rows[1][1].starts_with("'=1+<script>|"), "{:?}", rows[1]);
    let report: serde_json::Value = serde_json::from_str(&read(&sandbox, "r.json")).unwrap();
    assert_eq!(report["cases"][0]["variants"][1]["name"], MARKUP);
    let rms = table.headers().unwrap().iter().position(|column| column == "rms").unwrap();
    assert_eq!(
        rows[2][rms].parse().ok(),
        report["cases"][1]["variants"][0]["error"]["rms"].as_f64()
    );
}

#[test]
fn a_saved_report_renders_as_the_run_did_and_the_page_has_every_chart() {
    let sandbox = exported();
    for (format, file) in [
        ("json", "r.json"),
        ("junit", "r.xml"),
        ("markdown", "r.md"),
        ("html", "r.html"),
        ("csv", "r.csv"),
    ] {
        let rendered = sandbox.run(&format!("report r.json --format {format}"));
        assert_eq!((rendered.status, rendered.stdout), (1, read(&sandbox, file)), "{format}");
    }
    let page = read(&sandbox, "r.html");
    for chart in
        ["Where the error is", "Error in ULPs", "Order of summation", "Relative rms error along k"]
    {
        assert!(page.contains(&format!("role=\"img\" aria-label=\"{chart}")), "{chart}");
    }
    assert!(!page.contains("src=") && !page.contains("http://") && !page.contains("https://"));
    assert!(page.find("<h2>Verdicts") < page.find("<svg"));
}

#[test]
fn judge_and_compare_export_and_fail_in_every_form() {
    let sandbox = Sandbox::new();
    let values: Vec<f64> = (0..40).map(f64::from).collect();
    sandbox.save("a.npy", &[40], Format::F32, &values).save(
        "zero.npy",
        &[40],
        Format::F32,
        &[0.0; 40],
    );
    for (command, word) in [
        ("judge add a.npy a.npy --result zero.npy", "wrong"),
        ("compare a.npy zero.npy", "39 of 40"),
    ] {
        assert_eq!(sandbox.run(&format!("{command} {EXPORTS}")).status, 1);
        assert!(read(&sandbox, "r.xml").contains("failures=\"1\""));
        assert!(
            read(&sandbox, "r.csv").contains(",false,")
                && read(&sandbox, "r.html").contains("<svg")
        );
        assert!(
            ["r.md", "r.html"].iter().all(|file| read(&sandbox, file).contains(word)),
            "{command}"
        );
    }
    sandbox.run("compare a.npy a.npy --export r.pdf").assert_refused(&["FORMAT=FILE"]);
    sandbox.run("compare a.npy a.npy --export no/r.md").assert_refused(&["folder does not exist"]);
    sandbox.run("list --export r.md").assert_refused(&["no report"]);
    assert_eq!(sandbox.run("compare a.npy a.npy --export markdown=summary").status, 0);
    assert!(read(&sandbox, "summary").starts_with("## fpaudit: Passed"));
}

#[test]
fn markdown_and_the_page_draw_the_tree_that_reveal_found() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("reveal sum --backend cpu --shape 8 --set 'order=lanes(2)' {EXPORTS}"));
    for file in ["r.md", "r.html"] {
        assert!(read(&sandbox, file).contains("└─ t1 + t3 + t5 + t7"), "{}", read(&sandbox, file));
    }
}

#[test]
fn junit_fails_a_run_that_checked_nothing_and_markdown_fits_a_comment() {
    let sandbox = swept("seed = { from = 1, to = 90 }");
    assert!(
        sandbox.run("run s.toml --filter none --format junit").stdout.contains("failures=\"1\"")
    );
    let markdown = sandbox.run("run s.toml --fail-on rounding --format markdown").stdout;
    assert!(markdown.len() < 65_536 && markdown.contains("left out to fit"), "{}", markdown.len());
}

#[test]
fn a_version_1_report_always_opens_and_a_newer_or_broken_one_is_refused() {
    let sandbox = Sandbox::new();
    let opened = sandbox.write("old.json", VERSION_1).run(&format!("report old.json {EXPORTS}"));
    assert!(opened.status == 1 && opened.stdout.contains("breaks its limits"), "{opened:?}");
    let [old, new] = [VERSION_1, &read(&sandbox, "r.json")]
        .map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert_eq!(cases(&old), cases(&new));

    let newer = VERSION_1.replace("\"schema_version\": 1", "\"schema_version\": 2");
    for text in [newer.as_str(), r#"{ "schema_version": 2, "cases": 7 }"#] {
        sandbox.write("new.json", text).run("report new.json").assert_refused(&["is 2", "newer"]);
    }
    sandbox
        .write("cut.json", &VERSION_1[..900])
        .run("report cut.json")
        .assert_refused(&["cut.json", "not a whole"]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Sandbox::new().run(&format!("completions {shell}")).stdout;
        assert!(script.contains("judge") && script.contains("accept-no-worse"), "{shell}");
    }
}

#[test]
#[ignore = "needs Python"]
fn pythons_parsers_read_the_names_back_from_the_xml_and_the_page() {
    let script = r#"
import html.parser, xml.etree.ElementTree as tree
root = tree.parse("r.xml").getroot()
tests = root.findall("testsuite/testcase")
assert int(root.get("tests")) == len(tests) == 5 and len(root.findall(".//failure")) == 1
assert tests[1].get("name").startswith('=1+<script>|`x` ]]> & "q"')
class Page(html.parser.HTMLParser):
    tags, text = set(), ""
    def handle_starttag(self, tag, attributes): self.tags.add(tag)
    def handle_data(self, data): self.text += data
page = Page()
page.feed(open("r.html").read())
assert "svg" in page.tags and "script" not in page.tags and '=1+<script>|`x` ]]> & "q"' in page.text
"#;
    exported().python(&["-c", script]);
}

#[test]
#[ignore = "needs Python with jsonschema"]
fn real_reports_and_scenarios_fit_their_schemas_and_faulty_ones_do_not() {
    let sandbox = exported();
    for subject in ["report", "scenario"] {
        sandbox
            .write(&format!("{subject}.schema"), sandbox.run(&format!("schema {subject}")).stdout);
    }
    for name in builtin::names() {
        sandbox.write(&format!("{name}.toml"), builtin::text(name).unwrap());
    }
    sandbox.write("starter.toml", builtin::STARTER).write("v1.json", VERSION_1);
    sandbox.save("a.npy", &[2], Format::F32, &[1.0, f64::NAN]).save(
        "b.npy",
        &[2],
        Format::F32,
        &[2.0, 0.0],
    );
    for (position, command) in [
        "run nan-topk vanishing-values sparse-division --exceptions --time 1",
        "run s.toml --shard 1/2 --baseline r.json",
        "run s.toml --set 'sweep.inputs.a.shape=[[1, 16], [1, 64]]'",
        "compare a.npy b.npy --reference b.npy --atol 1",
        "judge div a.npy b.npy --result a.npy",
        "reveal matmul --backend ndarray --shape 4,16,4 --dtype f32",
    ]
    .iter()
    .enumerate()
    {
        sandbox.run(&format!("{command} --export made-{position}.json"));
    }
    sandbox.python(&[
        "-c",
        r#"
import glob, json, tomllib
from jsonschema import Draft202012Validator as Validator
report, scenario = (Validator(json.load(open(f"{name}.schema"))) for name in ("report", "scenario"))
for validator in (report, scenario):
    Validator.check_schema(validator.schema)
assert len(glob.glob("*.json")) == 8
for path in glob.glob("*.json"):
    report.validate(json.load(open(path)))
for path in glob.glob("*.toml"):
    scenario.validate(tomllib.load(open(path, "rb")))
for old, new in [('"rounding"', '"fine"'), ('"max_abs"', '"largest"')]:
    assert not report.is_valid(json.loads(open("r.json").read().replace(old, new))), new
for old, new in [("dtype", "axis = 0\ndtype"), ("order", "ordr"),
                 ("order", "backend = 'ndarray'\norder"),
                 ("random", "randm"), ("matmul", "matmull"), ("[16, 64]", "16")]:
    assert not scenario.is_valid(tomllib.loads(open("s.toml").read().replace(old, new))), new
"#,
    ]);
}
