"""Files and folders between tasks."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import Asset, BaseOperator, task

pytestmark = pytest.mark.usefixtures("base")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (copies := tmp_path / "copies").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(copies))
    (root := tmp_path / "exports").mkdir()
    for name in "ab":
        (root / f"{name}.csv").write_text(name)
    yield root
    assert not list(copies.glob("refpass-*")), "a consumer's copy was left behind"
    assert sorted(path.read_text() for path in root.iterdir()) == ["a", "b"]


class Reading(BaseOperator):
    template_fields = ("file",)

    def __init__(self, file, **options):
        super().__init__(**options)
        self.file = file

    def execute(self, context):
        return self.file.read_text()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_files_are_mapped_over_gathered_and_cleaned_up(folder, base, cli):
    with airflow.dag() as dag:

        @refpass.task
        def shout(file: Path) -> Path:
            file.write_text(file.read_text().upper())  # the copy is its own
            return file

        @refpass.task
        def gather(files: list[Path]) -> str:
            assert "shout" in cli("ls", dag.dag_id)
            return "".join(file.name + file.read_text() for file in files)

        named = refpass.task(task_id="named", multiple_outputs=True)(lambda: {"all": folder, "one": folder / "a.csv"})()
        gather(shout.expand(file=refpass.task(task_id="files")(lambda: sorted(folder.glob("*.csv")))()))
        refpass.inputs(task.external_python(python=sys.executable, expect_airflow=False)(names_in))(named["all"])
        refpass.inputs(task.bash(task_id="bash")(lambda file: f"cat {file}"))(named["one"])
        refpass.inputs(Reading)(task_id="operator", file=named["one"])
        refpass.cleanup()
    run = airflow.run(dag).assert_green()
    assert [run.xcom(name) for name in ("gather", "names_in", "bash", "operator")] == [
        "a.csvAb.csvB",
        ["a.csv", "b.csv"],
        "a",
        "a",
    ]
    assert list((base / dag.dag_id).iterdir()) == []


def test_the_copy_of_a_failed_task_and_of_a_plain_reader_is_removed(folder):
    with airflow.dag() as dag:
        refpass.task(task_id="fails")(lambda copy: 1 / 0)(refpass.task(task_id="served")(lambda: folder)())
        task(task_id="plain")(names_in)(refpass.task(task_id="other")(lambda: folder)())
        made = refpass.task(task_id="pointed")(lambda: folder / "a.csv")()
        task(task_id="pointer")(lambda path: Path(path).read_text())(made["path"])
    run = airflow.run(dag)
    assert run.error("fails").startswith("ZeroDivisionError") and run.xcom("plain") == ["a.csv", "b.csv"]
    assert run.xcom("pointer") == "a"


def test_a_folder_passes_through_an_asset(folder):
    def take(copy: Path):
        return names_in(copy)

    asset = Asset("test://exports")
    with airflow.dag() as producer:
        refpass.task(task_id="publish", outlets=[asset])(lambda: folder)()
        refpass.cleanup()
    with airflow.dag() as consumer:
        refpass.task(take)(asset)
    airflow.run(producer).assert_green()
    assert airflow.run(consumer).assert_green().xcom("take") == ["a.csv", "b.csv"]


def test_the_line_that_put_prints_is_data_only_for_an_argument_that_is_annotated_so(folder, cli, tmp_path):
    def take(table: pd.DataFrame, text):
        return [table.n.tolist(), type(text).__name__]

    (tmp_path / "rows.jsonl").write_text('{"n": 1}\n')
    line = cli("put", tmp_path / "rows.jsonl")
    with airflow.dag() as dag:
        refpass.task(take)(*[task(task_id="pod")(lambda: line)()] * 2)
    assert airflow.run(dag).assert_green().xcom("take") == [[1], "str"]


def write_into(work: Path):
    (work / "c.csv").write_text("c")


@pytest.mark.parametrize("decorator", [refpass.task, task], ids=["inputs", "plain"])
def test_a_change_to_a_copy_fails_if_a_later_task_would_miss_it(decorator, folder):
    with airflow.dag() as dag:
        work = refpass.task(task_id="work")(lambda: folder)()
        decorator(write_into)(work) >> refpass.task(names_in)(work)
        decorator(task_id="aside")(write_into)(work) >> task(task_id="unrelated")(lambda: 1)()
        decorator(task_id="reads")(names_in)(work) >> decorator(task_id="reads_too")(names_in)(work)
    run = airflow.run(dag)
    assert list(run.errors) == ["write_into"]
    assert "'names_in' takes the original" in run.error("write_into") and "Return the Path" in run.error("write_into")


def test_a_changed_copy_that_is_returned_is_passed_on(folder):
    def extend(work: Path) -> Path:
        write_into(work)
        return work

    with airflow.dag() as dag:
        refpass.task(names_in)(refpass.task(extend)(refpass.task(task_id="work")(lambda: folder)()))
    assert airflow.run(dag).assert_green().xcom("names_in") == ["a.csv", "b.csv", "c.csv"]


@pytest.fixture(scope="module")
def naming_a_copy(module_base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "a.csv").write_text("a")

    def beside(file):
        (made := file.with_suffix(".out")).write_text("x")
        return {"made": [str(made)]}

    def pushed(file, ti):
        ti.xcom_push("made", str(file))

    with airflow.dag() as dag:
        file = refpass.task(task_id="file")(lambda: folder / "a.csv")()
        refpass.task(task_id="both")(beside)(file)
        refpass.inputs(task(task_id="inputs")(beside))(file)
        task(task_id="plain")(beside)(file)
        task(pushed)(file)
        refpass.task(task_id="name")(lambda file: file.name)(file)
    with module_base():
        return airflow.run(dag)


@pytest.mark.parametrize("name", ["both", "inputs", "plain", "pushed"])
def test_a_path_in_a_private_copy_is_no_result(name, naming_a_copy):
    assert "private copy" in naming_a_copy.error(name)
    assert "return the Path" in naming_a_copy.error(name)


def test_the_bare_name_of_a_copy_is_a_result(naming_a_copy):
    assert naming_a_copy.xcom("name") == "a.csv"


def test_mapped_instances_see_the_folders_that_their_files_were_in(tmp_path):
    for region in ("north", "south"):
        (tmp_path / "sales" / region).mkdir(parents=True)
        (tmp_path / "sales" / region / "day.csv").write_text(region)

    def regions(files: list[Path]):
        return [file.parent.name for file in files]

    with airflow.dag() as dag:
        files = refpass.task(task_id="files")(lambda: sorted((tmp_path / "sales").rglob("*.csv")))()
        refpass.task(regions)(files)
        task(task_id="plain")(regions)(files)
        refpass.task(task_id="again")(regions)(refpass.task(task_id="each")(lambda file: file).expand(file=files))
    run = airflow.run(dag).assert_green()
    assert run.xcom("regions") == run.xcom("plain") == run.xcom("again") == ["north", "south"]


@pytest.mark.parametrize("hint", [list[Path], Iterator[Path]])
def test_an_instance_that_finds_no_file_adds_none(hint, folder):
    def names(files: hint):
        return [file.name for file in files]

    with airflow.dag() as dag:
        find = refpass.task(task_id="find")(lambda pattern: sorted(folder.glob(pattern)))
        refpass.task(names)(find.expand(pattern=["*.xml", "*.csv"]))
    assert airflow.run(dag).assert_green().xcom("names") == ["a.csv", "b.csv"]


def test_a_generator_that_finds_no_file_maps_to_no_instance(folder):
    with airflow.dag() as dag:
        files = refpass.task(task_id="find")(lambda: folder.glob("*.xml"))()
        refpass.task(task_id="load")(lambda file: 1 / 0).expand(file=files)
    assert airflow.run(dag).states == {"find": "success", "load": "skipped"}
