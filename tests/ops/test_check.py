from pathlib import Path

from tests.rig.servers import ROOT

MISTAKES = Path(__file__).with_name("dags") / "mistakes.py"


def test_it_finds_each_mistake_at_its_line(cli):
    lines = enumerate(MISTAKES.read_text().splitlines(), 1)
    marked = [(n, level) for n, line in lines for level in ("error", "warning") if line.endswith(f"  # {level}")]
    report = cli("check", MISTAKES, "--json", code=1)
    assert [(each["line"], each["level"]) for each in report["findings"]] == marked, report
    assert {each["file"] for each in report["findings"]} == {str(MISTAKES)}
    assert f"{MISTAKES}:{marked[0][0]}: warning: the result of task 'frame' cannot become" in cli(
        "check", MISTAKES, code=1
    )


def test_it_is_silent_on_the_examples(cli):
    report = cli("check", ROOT / "examples/dags", "--json")
    assert report["findings"] == [] and report["dags"] > 8


def test_a_file_that_does_not_load_is_an_error_and_a_wrong_path_is_refused(cli, tmp_path):
    (file := tmp_path / "broken.py").write_text("import refpass\n\nrefpass.task(min_rows=-1)\n")
    assert "broken.py:3: error: the file does not load: refpass.errors.ConfigError" in cli("check", file, code=1)
    assert "no file or folder" in cli("check", tmp_path / "absent", code=2)
