"""The console's pages. Each is a view and a template."""

import mimetypes
from typing import get_args

from aiohttp import web
from msgspec.structs import replace

from monitor.store.database import data_dir_of
from monitor.views import (
    alerts,
    automations,
    baselines,
    handling,
    instance,
    instances,
    on_call,
    operations,
    outlooks,
    overview,
    rules,
)
from monitor.views.context import NotFoundError
from monitor.views.filters import InstanceQuery, StatusName, TypeName
from monitor.views.query import Query
from monitor.web.access import Right, feed_key_for, is_feed_key, require
from monitor.web.local_key import KEY_FILE
from monitor.web.rendering import STATIC, link, render
from monitor.web.requests import SITE, Handler, View, add_route, caller_of, context_of, query_of, types_of
from rules.calendar import Period

_MOST_ROWS = 500
_TARGETS_OF_A_RUN = 6


def add_pages(app: web.Application) -> None:
    pages: dict[str, Handler] = {
        "/": _page("overview", overview.overview),
        "/baselines": _page("baselines", outlooks.outlooks),
        "/baselines/{name:.+}": _page("baseline", baselines.baseline),
        "/alerts": _alerts,
        "/alerts/{id}": _page("alert", alerts.alert),
        "/instances": _instances,
        "/instances/{id}": _page("instance", instance.instance),
        "/instances/{id}/log": _page("log", instance.log_tail),
        "/instance": _instance_of_node,
        "/operations": _page("operations", operations.operations),
        "/operations/{id}": _page("operation", operations.operation),
        "/rules": _page("rules", rules.rules),
        "/on-call": _on_call,
        "/automations": _automations,
    }
    for path, handler in pages.items():
        add_route(app, "GET", path, handler, Right.VIEW)
    add_route(app, "GET", "/on-call.ics", _feed, Right.NONE)
    add_route(app, "GET", "/static/{name}", _static, Right.NONE)


def error_page(request: web.Request, status: int, cause: str) -> web.Response:
    if status == 401:
        return login_page(request, request.raw_path[1:] if request.method == "GET" else "", status)
    return render(request, "error", http_status=status, status=status, cause=cause)


def login_page(request: web.Request, then: str, status: int = 200, complaint: str = "") -> web.Response:
    key_file = data_dir_of(request.app[SITE].daemon.config) / KEY_FILE
    return render(request, "login", http_status=status, then=then, complaint=complaint, key_file=key_file)


def _page(template: str, view: View) -> Handler:
    async def show(request: web.Request) -> web.Response:
        query = query_of(request, kind)
        return render(request, template, view=await view(context_of(request), query), query=query)

    kind, _ = types_of(view)
    return show


async def _alerts(request: web.Request) -> web.Response:
    context, query = context_of(request), query_of(request, alerts.AlertQuery)
    query = replace(query, limit=min(query.limit, _MOST_ROWS))
    if "grouped" not in request.query:
        query.grouped = query.state not in ("ended", "all")
    view, silences = await alerts.alerts(context, query), await handling.silences(context, Query())
    return render(request, "alerts", view=view, query=query, silences=silences, rules=rules.rule_names(context.config))


async def _instances(request: web.Request) -> web.Response:
    context, query = context_of(request), query_of(request, InstanceQuery)
    query = replace(query, limit=min(query.limit, _MOST_ROWS))
    choices = {
        "status": (*get_args(StatusName), "unfinished", "done"),
        "type": get_args(TypeName),
        "period": get_args(Period),
    }
    view = await instances.instances(context, query)
    return render(request, "instances", view=view, query=query, choices=choices)


async def _instance_of_node(request: web.Request) -> web.Response:
    found = await instance.id_of_node(context_of(request), query_of(request, instance.NodeName))
    raise web.HTTPFound(link(request, "instances", found))


async def _on_call(request: web.Request) -> web.Response:
    context = context_of(request)
    view = await on_call.on_call(context, query_of(request, on_call.CalendarQuery))
    return render(request, "on_call", view=view, feed_key=feed_key_for(caller_of(request).name, context.config.web))


async def _feed(request: web.Request) -> web.Response:
    """A calendar application can send no header, so it has a key in its address, which opens nothing else."""
    context, query = context_of(request), query_of(request, on_call.FeedQuery)
    if not is_feed_key(query.key, context.config.web):
        require(caller_of(request), Right.VIEW)
    return web.Response(body=on_call.feed(context, query), content_type="text/calendar", charset="utf-8")


async def _automations(request: web.Request) -> web.Response:
    context, query = context_of(request), query_of(request, automations.RunQuery)
    if "targets" not in request.query:
        query = replace(query, targets=_TARGETS_OF_A_RUN)
    groups = await automations.resource_groups(context, automations.GroupQuery())
    return render(
        request, "automations", view=await automations.automations(context, query), groups=groups, query=query
    )


async def _static(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in STATIC:
        raise NotFoundError("there is no such file")
    # Pages ask for these with a digest of their contents.
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return web.Response(body=STATIC[name], content_type=mimetypes.guess_type(name)[0], charset="utf-8", headers=headers)
