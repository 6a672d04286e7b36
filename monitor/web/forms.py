"""What the console's forms post to, and acknowledgement links."""

from urllib.parse import quote

from aiohttp import web
from yarl import URL

from monitor.ack_links import BadLinkError, ExpiredLinkError
from monitor.errors import UserError
from monitor.views import actions, handling
from monitor.views.filters import InstanceFilter
from monitor.web.access import COOKIE, RefusedError, Right, holder_of, session_of
from monitor.web.pages import login_page
from monitor.web.rendering import link, render, root_of
from monitor.web.requests import SITE, Handler, View, add_route, context_of, from_pairs, types_of
from rules.model import DAY

_SIGNED_IN_FOR = 30 * DAY


def add_forms(app: web.Application) -> None:
    add_route(app, "POST", "/acknowledgements", _form(handling.acknowledge, "acknowledged"), Right.HANDLE)
    add_route(app, "POST", "/silences", _form(handling.silence, "silenced"), Right.HANDLE)
    add_route(app, "POST", "/silences/end", _form(handling.end_silence, "unsilenced"), Right.HANDLE)
    add_route(app, "GET", "/preview", _preview, Right.VIEW)
    add_route(app, "POST", "/preview", _preview, Right.VIEW)
    add_route(app, "POST", "/operations", _confirm, Right.OPERATE)
    for method in ("GET", "POST"):
        add_route(app, method, "/login", _login, Right.NONE)
        add_route(app, method, "/ack/{token}", _ack_link, Right.NONE)
    add_route(app, "POST", "/logout", _logout, Right.NONE)


async def _fields(request: web.Request) -> list[tuple[str, str]]:
    try:
        return [(name, str(value)) for name, value in (await request.post()).items()]
    except (ValueError, LookupError) as error:
        raise UserError(f"the form cannot be read: {error}") from None


def _back_to(request: web.Request, place: str) -> web.Response:
    """`place` is put below the console's root, so it cannot lead to another site."""
    where = root_of(request) + quote(place, safe="/?&=%+", errors="replace")
    return web.Response(status=303, headers={"Location": where})


def _form(act: View, done: str) -> Handler:
    async def post(request: web.Request) -> web.Response:
        fields = await _fields(request)
        await act(context_of(request), from_pairs((pair for pair in fields if pair[0] != "back"), kind))
        back = dict(fields).get("back", "alerts")
        return _back_to(request, f"{back}{'&' if '?' in back else '?'}done={done}")

    kind, _ = types_of(act)
    return post


async def _preview(request: web.Request) -> web.Response:
    """The ticked instances, or with `all` those that pass the filters in the address."""
    fields = await _fields(request) if request.method == "POST" else list(request.query.items())
    form = dict(fields)
    if "all" in form:
        pairs = [pair for pair in request.query.items() if pair[0] not in ("sort", "page", "limit")]
    else:
        pairs = [pair for pair in fields if pair[0] == "id"]
    action = form.get("action", "")
    value = form.get("value", "") if action.startswith("set-") else ""
    wanted = from_pairs([("action", action), ("value", value)], actions.PreviewRequest)
    wanted.select = from_pairs(pairs, InstanceFilter)
    view = await actions.preview(context_of(request), wanted)
    return render(request, "preview", view=view, came_from=form.get("back", "instances"))


async def _confirm(request: web.Request) -> web.Response:
    operation = await actions.confirm(context_of(request), from_pairs(await _fields(request), actions.Confirmation))
    raise web.HTTPSeeOther(link(request, "operations", operation.id))


async def _login(request: web.Request) -> web.Response:
    if request.method != "POST":
        return login_page(request, request.query.get("then", ""))
    site, form = request.app[SITE], dict(await _fields(request))
    settings, session = site.daemon.config.web, session_of(form.get("token", "").strip())
    if holder_of(session, settings, site.local_key) is None:
        return login_page(request, form.get("then", ""), 401, "That token is not known here.")
    response = _back_to(request, form.get("then", ""))
    is_secure = settings.base_url.startswith("https:") and request.url.host == URL(settings.base_url).host
    # Lax, so that a link in a chat opens without signing in again; posts from other sites are refused anyway.
    response.set_cookie(COOKIE, session, max_age=_SIGNED_IN_FOR, httponly=True, samesite="Lax", secure=is_secure)
    return response


async def _logout(request: web.Request) -> web.Response:
    response = _back_to(request, "")
    response.del_cookie(COOKIE)
    return response


async def _ack_link(request: web.Request) -> web.Response:
    """Chat services fetch links to preview them, so only a POST acknowledges."""
    context = context_of(request)
    try:
        message = await context.daemon.dispatcher.links.open(request.match_info["token"])
    except BadLinkError as error:
        raise RefusedError(410 if isinstance(error, ExpiredLinkError) else 404, str(error)) from None
    if request.method == "POST":
        await handling.acknowledge_by_link(context, message)
    view = await handling.link_view(context, message)
    return render(request, "ack", view=view, pressed=request.method == "POST")
