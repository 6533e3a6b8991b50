import sys
from types import ModuleType

import pytest

from tabagent_cli.head.head import Head
from tests.hooks import cuga_stand_in
from tests.hooks.shop import trained_head
from tests.scripted_upstream import ScriptedUpstream


@pytest.fixture(scope="session")
def head():
    return trained_head()


@pytest.fixture(scope="session")
def saved_head(head, tmp_path_factory):
    head.save(folder := tmp_path_factory.mktemp("hooks") / "head")
    return folder


@pytest.fixture
def break_scoring(monkeypatch):
    return lambda: monkeypatch.setattr(Head, "decide", lambda *arguments, **named: 1 / 0)


@pytest.fixture
def upstream(monkeypatch):
    """The clients find it through the environment, and send traces nowhere."""
    with ScriptedUpstream() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        monkeypatch.setenv("OPENAI_API_BASE", server.url + "/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        for prefix in ("LANGSMITH", "LANGCHAIN"):
            monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
        yield server


@pytest.fixture
def cuga(monkeypatch):
    """Puts the stand-ins where CUGA's types would be."""
    package = ModuleType("cuga.backend.cuga_graph.nodes.cuga_lite")
    package.shortlister = cuga_stand_in
    monkeypatch.setitem(sys.modules, package.__name__, package)
    monkeypatch.setitem(sys.modules, "cuga", cuga_stand_in)
    yield cuga_stand_in
    sys.modules.pop("tabagent_cli.hooks.cuga", None)
