"""Readers that know nothing of refpass. They are in the plugins' folder, where every Airflow process finds them."""

import hashlib
import json
import os
import traceback
from contextlib import contextmanager
from pathlib import Path

import airflow
from airflow.plugins_manager import AirflowPlugin
from airflow.triggers.base import BaseTrigger, StartTriggerArgs, TriggerEvent
from asgiref.sync import sync_to_async

IS_2 = airflow.__version__.startswith("2.")
if IS_2:
    from airflow.models import BaseOperator
    from airflow.models.xcom import XCom
    from airflow.notifications.basenotifier import BaseNotifier
else:
    from airflow.sdk import BaseNotifier, BaseOperator
    from airflow.sdk.execution_time.xcom import XCom


def orders():
    return [{"id": number, "customer": f"customer {number}"} for number in range(300)]


def page(number):
    """400 KB of text that does not compress away."""
    return {"number": number, "text": hashlib.shake_128(bytes([number])).hexdigest(200_000)}


@contextmanager
def noting(dag_id):
    """Leaves a reader's findings for the test, or its error, which Airflow would only log for a callback."""
    note = {"pid": os.getpid()}
    try:
        yield note
    except Exception:
        note["error"] = traceback.format_exc()
        raise
    finally:
        draft = Path(os.environ["NOTES_FOLDER"], f"{dag_id}.draft")
        draft.write_text(json.dumps(note, default=repr))
        draft.replace(draft.with_suffix(".json"))


def pull_in_callback(context):
    with noting(context["dag"].dag_id) as note:
        note["value"] = context["ti"].xcom_pull(task_ids="produce")


def open_file(dag_id, pull):
    with noting(dag_id) as note:
        copy = pull()
        note |= {"copy": str(copy), "value": copy.read_text()}


def open_file_in_callback(context):
    open_file(context["dag"].dag_id, lambda: context["ti"].xcom_pull(task_ids="produce"))


class Notifier(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        super().__init__()
        self.text = text

    def __call__(self, context):
        with noting(context["dag"].dag_id) as self.note:
            super().__call__(context)

    def notify(self, context):
        self.note["value"] = self.text


class Echo(BaseTrigger):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def serialize(self):
        return "probes.Echo", {"text": self.text}

    async def run(self):
        yield TriggerEvent(self.text)


class Pull(BaseTrigger):
    def __init__(self, dag_id, run_id, on_thread):
        super().__init__()
        self.ids, self.on_thread = {"dag_id": dag_id, "run_id": run_id}, on_thread

    def serialize(self):
        return "probes.Pull", self.ids | {"on_thread": self.on_thread}

    def pull(self):
        return XCom.get_one(key="return_value", task_id="produce", **self.ids)

    async def run(self):
        with noting(self.ids["dag_id"]) as note:
            note["value"] = await sync_to_async(self.pull)() if self.on_thread else self.pull()
        yield TriggerEvent("done")


class PullInTrigger(BaseOperator):
    def __init__(self, on_thread=False, **options):
        super().__init__(**options)
        self.on_thread = on_thread

    def execute(self, context):
        self.defer(trigger=Pull(self.dag_id, context["run_id"], self.on_thread), method_name="done")

    def done(self, context, event):
        pass


class RenderInTriggerer(BaseOperator):
    """It starts in the triggerer, which then renders its template."""

    template_fields = ("text",)
    start_from_trigger = True

    def __init__(self, text, **options):
        super().__init__(**options)
        self.text = text
        self.start_trigger_args = StartTriggerArgs("probes.Echo", "done", {"text": text})

    def done(self, context, event):
        return event


class DeferredOrders(BaseOperator):
    """Its result comes from the method that resumes it, and not from `execute`."""

    def execute(self, context):
        self.defer(trigger=Echo("ready"), method_name="done")

    def done(self, context, event):
        return orders()


def describe_orders(ti):
    pulled = ti.xcom_pull(task_ids="produce")
    return f"{len(pulled)} orders in a {type(pulled).__name__}"


class Plugin(AirflowPlugin):
    name = "probes"
    macros = (describe_orders,)
