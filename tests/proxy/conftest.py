import pytest

import tabagent_cli
from tests.proxied import NAMES, SHORT_LISTS, TASKS, running_proxy
from tests.scripted_upstream import ScriptedUpstream
from tests.set_files import CANDIDATES, write_folder


def trained(folder, answer):
    decisions = [
        {
            "id": f"{number:07}/0000",
            "group": f"g{number}",
            "context": {"request": text, "last_user": text, "last_result": ""},
            "chosen": [answer(name)],
        }
        for number, (text, name) in enumerate(TASKS)
    ]
    candidates = [candidate for candidate in CANDIDATES if candidate["id"] in NAMES]
    tabagent_cli.train(write_folder(folder / "set", decisions, candidates), encoder="static").save(folder / "head")
    return folder / "head"


@pytest.fixture(scope="session")
def head(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("head"), lambda name: name)


@pytest.fixture(scope="session")
def other_head(tmp_path_factory):
    """It answers every request with another tool than `head` does."""
    return trained(tmp_path_factory.mktemp("other"), lambda name: NAMES[NAMES.index(name) - 1])


@pytest.fixture(scope="session")
def _upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(_upstream):
    _upstream.play()
    return _upstream


@pytest.fixture(scope="session")
def proxy(tmp_path_factory, head, _upstream):
    folder = tmp_path_factory.mktemp("proxy")
    with running_proxy(folder, _upstream.url + "/v1", head, "--record", folder / "runs", *SHORT_LISTS) as proxy:
        proxy.runs = folder / "runs"
        yield proxy


@pytest.fixture(scope="session")
def default_proxy(tmp_path_factory, head, _upstream):
    """It has the default settings, and shares no memory with `proxy`."""
    with running_proxy(tmp_path_factory.mktemp("default"), _upstream.url, head) as proxy:
        yield proxy
