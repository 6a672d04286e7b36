"""What `dawnwatch diagnose` and `dawnwatch scan` ask of the running daemon."""

from monitor import diagnosis_view
from monitor.diagnosis_view import DiagnosisView, FlawView
from monitor.views.context import Context
from monitor.views.instance import NodeName
from monitor.views.query import Query


async def diagnosis(context: Context, query: NodeName) -> DiagnosisView:
    """Why a node's instance of today is not done."""
    return await context.daemon.read(lambda engine: diagnosis_view.diagnose_node(engine, query.node))


async def scan(context: Context, query: Query) -> list[FlawView]:
    """The isolated nodes and loops that stand now."""
    return await context.daemon.read(diagnosis_view.scan)
