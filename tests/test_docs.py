import re
import tomllib
from pathlib import Path

import pytest

from monitor.config import Config, references

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1)
]
# What an example may refer to without showing it.
GIVEN = {
    "channels": {"ops": {"kind": "log"}},
    "people": {"ana": {"channels": ["ops"]}, "bo": {"channels": ["ops"]}},
    "shifts": {"data": {"rotation": ["ana"]}},
}


def stand_in(variable):
    if "DATABASE" in variable[1] or "DSN" in variable[1]:
        return "postgresql://dawnwatch@localhost/dawnwatch"
    return f"https://example.invalid/{variable[1]}"


@pytest.mark.parametrize("text", EXAMPLES)
def test_every_config_example_loads(text):
    tables = tomllib.loads(re.sub(r"\$\{(\w+)\}", stand_in, text))
    for channel in tables.get("channels", {}).values():
        if channel["kind"] == "apprise":
            channel["url"] = channel["url"].replace("https:", "jsons:")
    tables |= {key: given | tables.get(key, {}) for key, given in GIVEN.items()}
    assert list(references.faults(Config.model_validate(tables, context={"folder": ROOT}))) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_within_the_docs_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
