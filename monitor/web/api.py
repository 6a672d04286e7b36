"""The views as JSON."""

from functools import cache

import msgspec
from aiohttp import web

from monitor.views import (
    actions,
    alerts,
    automations,
    baselines,
    handling,
    health,
    instance,
    instances,
    on_call,
    operations,
    outlooks,
    overview,
    questions,
    rules,
)
from monitor.web.access import Right
from monitor.web.openapi import Endpoint, describe
from monitor.web.requests import Handler, add_route, body_of, context_of, query_of, types_of

ENDPOINTS = (
    Endpoint("GET", "/api/overview", overview.overview),
    Endpoint("GET", "/api/health", health.health),
    Endpoint("GET", "/api/outlooks", outlooks.outlooks),
    Endpoint("GET", "/api/baselines", baselines.baselines),
    Endpoint("GET", "/api/baselines/{name:.+}", baselines.baseline),
    Endpoint("GET", "/api/what-if", baselines.what_if),
    Endpoint("GET", "/api/suggest", baselines.suggest),
    Endpoint("GET", "/api/alerts", alerts.alerts),
    Endpoint("GET", "/api/alerts/{id}", alerts.alert),
    Endpoint("POST", "/api/acknowledgements", handling.acknowledge, Right.HANDLE),
    Endpoint("GET", "/api/silences", handling.silences),
    Endpoint("POST", "/api/silences", handling.silence, Right.HANDLE),
    Endpoint("DELETE", "/api/silences/{id}", handling.end_silence, Right.HANDLE),
    Endpoint("GET", "/api/instances", instances.instances),
    Endpoint("POST", "/api/instances", instances.instances),
    Endpoint("GET", "/api/instances.csv", instances.instances_csv),
    Endpoint("POST", "/api/instances.csv", instances.instances_csv),
    Endpoint("GET", "/api/instances/{id}", instance.instance),
    Endpoint("GET", "/api/instances/{id}/log", instance.log_tail),
    Endpoint("POST", "/api/previews", actions.preview),
    Endpoint("POST", "/api/operations", actions.confirm, Right.OPERATE),
    Endpoint("GET", "/api/operations", operations.operations),
    Endpoint("GET", "/api/operations/{id}", operations.operation),
    Endpoint("GET", "/api/diagnosis", questions.diagnosis),
    Endpoint("GET", "/api/scan", questions.scan),
    Endpoint("GET", "/api/rules", rules.rules),
    Endpoint("GET", "/api/on-call", on_call.on_call),
    Endpoint("GET", "/api/automations", automations.automations),
    Endpoint("GET", "/api/resource-groups", automations.resource_groups),
)


def add_api(app: web.Application) -> None:
    for endpoint in ENDPOINTS:
        add_route(app, endpoint.method, endpoint.path, _handler(endpoint), endpoint.right)
    add_route(app, "GET", "/api/openapi.json", _openapi, Right.VIEW)


def _handler(endpoint: Endpoint) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        given = await body_of(request, kind) if endpoint.method == "POST" else query_of(request, kind)
        answer = await endpoint.view(context_of(request), given)
        return _csv(answer, request.path.rpartition("/")[2]) if isinstance(answer, str) else _json(answer)

    kind, _ = types_of(endpoint.view)
    return handle


async def _openapi(request: web.Request) -> web.Response:
    return _json(_description())


@cache
def _description() -> object:
    return describe(ENDPOINTS)


def _json(answer: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


def _csv(text: str, name: str) -> web.Response:
    body = text.encode("utf-8-sig", "replace")  # with the mark, a spreadsheet reads the file as UTF-8
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)
