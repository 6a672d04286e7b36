"""What the test DAGs share, on Airflow 2 and 3. Tasks wait for files, so that the test decides when things happen."""

import os
import time
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow import __version__

if __version__.startswith("2"):
    from airflow import DAG, Dataset
    from airflow.models import BaseOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.triggers.temporal import TimeDeltaTrigger

    Asset = Dataset
else:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, Asset, BaseOperator

__all__ = [
    "DAG",
    "DUE",
    "Asset",
    "Defer",
    "EmptyOperator",
    "ExternalTaskSensor",
    "Step",
    "TriggerDagRunOperator",
    "daily",
]

GATES = Path(os.environ["AIRFLOW_HOME"]) / "gates"
DUE = pendulum.from_timestamp(int(os.environ["DAGS_DUE"]), os.environ["DAGS_ZONE"])


def daily(dag_id, **options):
    """A DAG with one run, which was due a few minutes ago."""
    defaults = {"schedule": f"{DUE.minute} {DUE.hour} * * *", "start_date": DUE.subtract(days=1), "catchup": False}
    return DAG(dag_id, default_args={"owner": "ana", "retry_delay": timedelta(0)}, **defaults | options)


class Step(BaseOperator):
    """Waits for the file `gate`, then raises `error` on its first `failures` tries."""

    def __init__(self, gate="", error="", failures=1, **options):
        super().__init__(**options)
        self.gate, self.error, self.failures = gate, error, failures

    def execute(self, context):
        instance = context["ti"]
        (GATES / f"{self.dag_id}.{self.task_id}.{max(instance.map_index, 0)}.pid").write_text(str(os.getpid()))
        print("working on", self.task_id)
        while self.gate and not (GATES / self.gate).exists():
            time.sleep(0.2)
        if self.error and instance.try_number <= self.failures:
            raise RuntimeError(self.error)


class Defer(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(days=1)), method_name="execute")
