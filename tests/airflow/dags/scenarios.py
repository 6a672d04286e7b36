"""One Airflow DAG for each thing that the end-to-end test watches."""

from datetime import timedelta

from kit import DAG, DUE, Asset, Defer, EmptyOperator, ExternalTaskSensor, Step, TriggerDagRunOperator, daily

ORDERS = Asset("warehouse://orders")

with daily("retry"):
    Step(task_id="flaky", error="connection reset", retries=1)

with daily("failure", tags=["finance"]):
    extract = Step(task_id="extract", error="disk quota exceeded", priority_weight=5)
    extract >> EmptyOperator(task_id="load") >> EmptyOperator(task_id="publish")
    extract >> EmptyOperator(task_id="cleanup", trigger_rule="all_done")

with daily("mapped"):
    Step.partial(task_id="shard").expand(error=["", "bad shard"])
    Step.partial(task_id="nothing").expand(error=[])

with daily("producer"):
    Step(task_id="orders", gate="orders", outlets=[ORDERS])

with daily("consumer", schedule=[ORDERS]):
    EmptyOperator(task_id="report") >> TriggerDagRunOperator(task_id="go_on", trigger_dag_id="chained")

with DAG("chained", schedule=None):
    EmptyOperator(task_id="tick")

with daily("waiter"):
    sensor = ExternalTaskSensor(task_id="wait", external_dag_id="producer", external_task_id="orders", poke_interval=1)
    sensor >> EmptyOperator(task_id="after")

with daily("pooled"):
    quick = Step(task_id="quick", pool="narrow")
    quick >> Step(task_id="vital", gate="pooled", pool="narrow") >> EmptyOperator(task_id="report")
    quick >> Step.partial(task_id="hog", pool="narrow", priority_weight=5).expand(gate=["pooled", "pooled"])

with daily("starved"):
    Step(task_id="held", pool="narrow")

with daily("limited", max_active_tasks=1):
    Step(task_id="first", gate="limited", priority_weight=9)
    Step(task_id="second")

with daily("timeout", dagrun_timeout=timedelta(seconds=5)):
    Step(task_id="endless", gate="never") >> EmptyOperator(task_id="after")

with daily("abandoned"):
    Defer(task_id="wait") >> EmptyOperator(task_id="after")
    Step(task_id="unplaced", pool="no_such_pool")

with daily("deferred"):
    Defer(task_id="wait") >> EmptyOperator(task_id="after")

with DAG("interval", schedule=timedelta(hours=6), start_date=DUE.subtract(hours=6), catchup=True):
    EmptyOperator(task_id="tick", depends_on_past=True)

with DAG("preset", schedule="@daily", start_date=DUE.subtract(days=4), catchup=True):
    EmptyOperator(task_id="tick")

with DAG("elsewhere", schedule="15 7 * * *", start_date=DUE.in_timezone("Asia/Kolkata").subtract(days=4), catchup=True):
    EmptyOperator(task_id="tick")

with DAG("archive", schedule="@daily", start_date=DUE.subtract(days=6), catchup=True):
    EmptyOperator(task_id="first") >> EmptyOperator(task_id="second")

with DAG("on_demand", schedule=None):
    Step(task_id="fails", error="no such table")

with DAG("on_demand_slow", schedule=None):
    Step(task_id="waits", gate="never")
