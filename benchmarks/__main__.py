import argparse
import compileall
import os
import tempfile
from importlib import import_module
from pathlib import Path

from rich.console import Console
from rich.table import Table

GROUPS = [
    "cloud",
    "speed",
    "typed",
    "files",
    "memory",
    "lazy",
    "containers",
    "fetching",
    "scaling",
    "parsing",
    "tasks",
    "history",
    "commands",
]

parser = argparse.ArgumentParser(
    "make bench ARGS=", description="Measure refpass. Exits 1 if a figure misses its limit."
)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
parser.add_argument("--chart", metavar="FILE", help="also draw the speed figures")
options = parser.parse_args()


def as_table(figures):
    table = Table("Work", "Case", "Result", "From", "Limit", "Aim", "Meets", box=None)
    order = list(dict.fromkeys(figure.work for figure in figures))
    for figure in sorted(figures, key=lambda figure: order.index(figure.work)):
        meets = (
            "[green]aim" if figure.reaches(figure.aim) else "limit" if figure.reaches(figure.must) else "[red]NEITHER"
        )
        table.add_row(
            figure.work, figure.case, f"{figure.value:.2f}", figure.detail, f"{figure.must:g}", f"{figure.aim:g}", meets
        )
    return table


# An installed package has its bytecode, which an editable one lacks under PYTHONDONTWRITEBYTECODE.
compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
console, figures = Console(width=140), []
with tempfile.TemporaryDirectory() as home:
    os.environ.update(AIRFLOW_HOME=home, AIRFLOW__LOGGING__LOGGING_LEVEL="WARNING")
    for group in options.only:
        console.print(f"\nMeasuring {group} ...")
        measured = list(import_module(f"benchmarks.{group}").figures())
        console.print(as_table(measured))
        figures += measured

if options.chart:
    import_module("benchmarks.chart").draw(figures, options.chart)
raise SystemExit(not all(figure.reaches(figure.must) for figure in figures))
