"""A task's URI, rendered over its context."""

import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from jinja2 import StrictUndefined, meta

from refpass import formats
from refpass.airflow import templates
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.errors import ConfigError, brief
from refpass.handoff.options import UNPACKED_FIELDS, is_template
from refpass.storage import names, uri
from refpass.storage.uri import Location

_JINJA = r"(?s)\{\{.*?\}\}|\{%.*?%\}"
_FROM_THE_INSTANCE = ("dag_id", "task_id", "map_index", "try_number")
_NEED_A_DATE = re.compile(r"\b(ds|ts|logical_date|data_interval_\w+)(_nodash\w*)?\b")
# Where a suffix comes from a value, only these and those of the formats make the URI a fixed file path.
_FILE_SUFFIXES = """
    .7z .arrow .avi .avro .bin .bmp .bz2 .css .csv .db .doc .docx .feather .geojson .gif .gz .h5 .htm .html .ics .jar
    .joblib .jpeg .jpg .js .log .md .mov .mp3 .mp4 .nc .npy .npz .ods .odt .onnx .orc .pdf .pkl .png .ppt .pptx .pt .py
    .rtf .safetensors .sh .skops .sql .sqlite .svg .tar .tgz .tif .tiff .tsv .txt .wav .webm .webp .xls .xlsx .xml .xz
    .yaml .yml .zip .zst
""".split()  # noqa: SIM905


def render(template: str, context: Context, arguments: Mapping[str, Any]) -> tuple[Location, str]:
    """The location, and its suffix if it is a fixed file path."""
    _refuse_single_braces(template, context)
    text = _text(template, context, arguments) if is_template(template) else template
    fixed = re.split(r"\{[{%#]", template)[0]
    if is_template(template) and ".." in text[fixed.rfind("/") + 1 :].split("/"):
        raise ConfigError(f"the URI {_shown(template)} became {_shown(text)}, which climbs with '..'. Fix that value.")
    location, suffix = uri.parse(text), uri.suffix(text)
    # The dot in a DAG id or a host name starts no suffix.
    if not template.rstrip().lower().endswith(suffix) and suffix not in (*formats.by_suffix(), *_FILE_SUFFIXES):
        suffix = ""
    if re.search(r"\}\}\.\w+$", template.rstrip()) and re.search(r"/\.\w+$", text.rstrip()):
        raise ConfigError(f"the URI {_shown(template)} became {_shown(text)}, a file without a name. Fix that value.")
    if suffix and context["ti"].map_index >= 0:
        _refuse_shared_file(template, location, context)
    return location, suffix


def _refuse_single_braces(template: str, context: Context) -> None:
    """They are what an f-string leaves of a template, and every run would then write to one place."""
    for name in re.findall(r"\{\s*(\w+)[^{}]*\}", re.sub(_JINJA, "", template)):
        if name in (*_FROM_THE_INSTANCE, "args") or name in context or _NEED_A_DATE.fullmatch(name):
            raise ConfigError(
                f"the URI {_shown(template)} has {name} in single braces, which is not rendered. "
                "Write two on each side, or four in an f-string."
            )


def _refuse_shared_file(template: str, location: Location, context: Context) -> None:
    """`expand` makes an instance for each combination of its arguments, so the URI needs them all."""
    words = set(re.findall(r"\w+", " ".join(re.findall(_JINJA, template))))
    expansion = tasks.expansion(context["dag"].get_task(context["ti"].task_id))
    arguments = expansion.items() if isinstance(expansion, dict) else ()
    varying = [name for name, values in arguments if xcoms.is_xcom_arg(values) or len(values) > 1]
    lacking = [name for name in varying if name not in words and name not in UNPACKED_FIELDS]
    if "map_index" not in words and ("args" not in words or lacking):
        raise ConfigError(
            f"several instances of this mapped task would write {location.uri}. Put {{{{ map_index }}}} or "
            f"{{{{ args.{next(iter(lacking), '<name>')} }}}} in the URI, or give a prefix, which ends in '/'."
        )


def _text(template: str, context: Context, arguments: Mapping[str, Any]) -> str:
    ti = context["ti"]
    added = {name: getattr(ti, name) for name in _FROM_THE_INSTANCE}
    added["args"] = SimpleNamespace(**arguments)  # on a dict, `args.items` would be its method
    is_remote = "://" in template and not template.startswith("file:")

    def finalize(value: Any) -> Any:
        if value is None or (callable(value) and not isinstance(value, StrictUndefined)):
            raise ValueError(f"an expression in it is {'None' if value is None else 'a function'}")
        return re.sub(r"[?#]|::", lambda match: names.escape(match[0]), str(value)) if is_remote else value

    try:
        environment = context["dag"].get_template_env(force_sandboxed=True)
        environment = environment.overlay(undefined=StrictUndefined, finalize=templates.printing(finalize))
        # Only the names in use, since 2.x warns about each deprecated one that is read.
        used = meta.find_undeclared_variables(environment.parse(template))
        return str(environment.from_string(template).render({n: context[n] for n in used if n in context} | added))
    except Exception as error:  # a template can call anything
        dateless = _NEED_A_DATE.search(template) and context.get("logical_date") is None
        remedy = "This run has no logical date: use {{ run_id }} instead." if dateless else "Fix the template."
        raise ConfigError(
            f"the URI {_shown(template)} cannot be rendered: {uri.redact(str(error))}. {remedy}"
        ) from None


def _shown(text: str) -> str:
    return brief(uri.redact(text), 300)
