"""The text of a first config. It names the variables that hold the secrets, never the secrets."""

import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

PASSWORD, TOKEN, WEBHOOK, SECRET = "AIRFLOW_PASSWORD", "AIRFLOW_TOKEN", "CHAT_WEBHOOK_URL", "CHAT_SECRET"
_KIND_OF_HOST = {
    "hooks.slack.com": "slack",
    "oapi.dingtalk.com": "dingtalk",
    "open.feishu.cn": "feishu",
    "open.larksuite.com": "feishu",
    "qyapi.weixin.qq.com": "wecom",
    # Apprise takes these as they are. Teams would answer a plain webhook with 202, and show nothing.
    **dict.fromkeys(("discord.com", "chat.googleapis.com", "logic.azure.com", "powerplatform.com"), "apprise"),
}
# Where the paths of Airflow's own pages begin, on 3 and on 2. What comes before them is a proxy's prefix.
_PAGE = re.compile(
    r"/(?:dags|dag_runs|task_instances|assets|events|pools|auth/login|login|home|datasets|\w+/list|log|task|graph|grid)"
    r"(?:/.*)?$"
)
_RULES = """
[[rules]]
name = "failures"
trigger = "error_after_reruns"       # not the failures that Airflow's own retries mend
instance_types = ["periodic", "manual"]    # Airflow calls a run that its API started manual

[[rules]]
name = "stuck"
trigger = "overtime"
after = "{overtime}"
"""
_FIXED_OFFSET = '# Airflow shows only an offset. If your clocks change, name the zone, as in "Europe/Berlin".\n'
_NO_BASELINE = """
# A baseline warns hours before data is late. Once there is history, `dawnwatch baselines suggest NODE` gives its time.
# [[baselines]]
# name = "morning report"
# nodes = ["my_dag.last_task"]
# committed = "08:00"
# margin = "30m"
"""


def front_page(url: str) -> str:
    """From the address of any of Airflow's pages, as a browser shows it."""
    parts = re.match(r"(\w+://[^/?#]*)([^?#]*)", url.strip())
    return parts[1] + _PAGE.sub("", parts[2]).rstrip("/") if parts else url


def channel_kind(url: str) -> str:
    """What is not a URL at all is left for the webhook's settings to refuse."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "webhook"
    if parts.scheme not in ("http", "https", ""):
        return "apprise"
    return next((kind for host, kind in _KIND_OF_HOST.items() if f".{parts.hostname}".endswith(f".{host}")), "webhook")


@dataclass
class Starter:
    airflow_url: str
    username: str | None  # None: a ready token
    kind: str
    is_signed: bool
    timezone: str = "UTC"
    overtime: str = "2h"
    baseline: dict[str, object] | None = None
    baseline_note: str = ""

    @property
    def variables(self) -> list[str]:
        return [PASSWORD if self.username else TOKEN, WEBHOOK, *([SECRET] if self.is_signed else ())]

    def text(self) -> str:
        account = {"username": self.username, "password": _read(PASSWORD)} if self.username else {"token": _read(TOKEN)}
        signing = {"secret": _read(SECRET)} if self.is_signed else {}
        return "".join(
            [
                _table(_FIXED_OFFSET * self.timezone.startswith("Etc/GMT"), {"timezone": self.timezone}).lstrip(),
                _table("[[sources]]\n", {"name": "airflow", "kind": "airflow", "url": self.airflow_url, **account}),
                _table("[channels.chat]\n", {"kind": self.kind, "url": _read(WEBHOOK), **signing}),
                _RULES.format(overtime=self.overtime),
                _table(f"# {self.baseline_note}\n[[baselines]]\n", self.baseline) if self.baseline else _NO_BASELINE,
            ]
        )


def _read(variable: str) -> str:
    return f"${{{variable}}}"


def _table(heading: str, values: dict[str, object]) -> str:
    # JSON's strings and lists are also TOML's.
    return f"\n{heading}" + "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()
    )
