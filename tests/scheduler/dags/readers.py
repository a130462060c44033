"""A DAG for each kind of reader, twice: NAME_decorated has a decorated producer, and NAME_enabled calls `enable`."""

import os
from pathlib import Path

import probes

import refpass

if probes.IS_2:
    from airflow import DAG
    from airflow.decorators import task
else:
    from airflow.sdk import DAG, task

COUNT = "{{ ti.xcom_pull(task_ids='produce') | length }} orders"
# A busy scheduler fails a task that is resumed before it has heard that the task was deferred.
DEFERRED = {"retries": 3, "retry_delay": 0}


def case(**dag_options):
    """The function builds the DAG. Its argument makes a producer of a task or of an operator's class."""

    def define(build):
        with DAG(f"{build.__name__}_decorated", schedule=None, **dag_options):
            build(refpass.output)
        with DAG(f"{build.__name__}_enabled", schedule=None, **dag_options):
            build(lambda producer: producer)
            refpass.enable()

    return define


def orders(output):
    @output
    @task
    def produce():
        return probes.orders()

    return produce()


def pages(output):
    @output
    @task
    def produce():
        return [probes.page(number) for number in range(3)]

    return produce()


def report(output, **options):
    @output
    @task(**options)
    def produce(ti=None):
        file = Path(os.environ["NOTES_FOLDER"], f"{ti.dag_id}.csv")
        file.write_text("id\n" * 1000)
        return file

    return produce()


@task
def echo(value):
    return value


@task
def fail():
    raise RuntimeError("as planned")


@case()
def success_callback(output):
    orders(output) >> echo.override(on_success_callback=probes.pull_in_callback)(None)


@case()
def failure_callback(output):
    orders(output) >> fail.override(on_failure_callback=probes.pull_in_callback)()


@case(on_success_callback=probes.pull_in_callback)
def dag_callback(output):
    orders(output)


@case(on_success_callback=probes.Notifier(COUNT))
def notifier(output):
    orders(output)


@case()
def trigger(output):
    orders(output) >> probes.PullInTrigger(task_id="read", **DEFERRED)


@case()
def trigger_thread(output):
    orders(output) >> probes.PullInTrigger(task_id="read", on_thread=True, **DEFERRED)


if not probes.IS_2:

    @case()
    def triggerer_template(output):
        # Without a map index, `xcom_pull` sends a request that Airflow's triggerer does not answer.
        text = "{{ ti.xcom_pull('produce', map_indexes=-1) | length }} orders"
        orders(output) >> probes.RenderInTriggerer(task_id="read", text=text)


@case()
def mapped(output):
    @task
    def read(page):
        return {"pid": os.getpid(), "number": page["number"], "whole": page == probes.page(page["number"])}

    read.expand(page=pages(output))


@case()
def deferred_producer(output):
    @task
    def read(value, ti=None):
        with probes.noting(ti.dag_id) as note:
            note["value"] = value

    read(output(probes.DeferredOrders)(task_id="produce", **DEFERRED).output)


@case()
def macro(output):
    orders(output) >> echo("{{ macros.probes.describe_orders(ti) }}")


@case()
def file_copy(output):
    @task
    def read(file, ti=None):
        probes.open_file(ti.dag_id, lambda: file)

    read(report(output))


@case()
def file_copy_and_failure(output):
    @task
    def read(ti=None):
        probes.open_file(ti.dag_id, lambda: ti.xcom_pull(task_ids="produce"))
        raise RuntimeError("as planned")

    report(output) >> read()


@case()
def file_copy_in_task_callback(output):
    report(output, on_success_callback=probes.open_file_in_callback)


@case(on_success_callback=probes.open_file_in_callback)
def file_copy_in_dag_callback(output):
    report(output)


@case()
def unread(output):
    """Its readers are skipped, so a page that shows their fields must render them itself."""
    result = orders(output)
    result >> echo.override(task_id="template", trigger_rule="all_failed")(COUNT)
    echo.override(task_id="argument", trigger_rule="all_failed")(result)
