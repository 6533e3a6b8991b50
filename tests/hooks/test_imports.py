import sys
from importlib import import_module

import pytest

from tabagent_cli import TabAgentError


@pytest.mark.parametrize("name", ["langchain", "agents", "mcp", "cuga"])
def test_a_missing_framework_says_what_to_install(monkeypatch, name):
    monkeypatch.delitem(sys.modules, f"tabagent_cli.hooks.{name}", raising=False)
    for module in {name, *(module for module in sys.modules if module.startswith(f"{name}."))}:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TabAgentError, match=rf"pip install \S*{name}") as raised:
        import_module(f"tabagent_cli.hooks.{name}")
    assert isinstance(raised.value, ImportError)
