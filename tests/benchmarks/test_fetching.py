"""Downloads, the mirror, the cache and editions, through `tabagent data` and the loaders."""

import json

import pytest

from tabagent_cli.base.errors import TabAgentError
from tests.appworld_files import write
from tests.benchmark_files import publish_bpo

SUITE = "compact/bpo/suite.json"


def cached(tmp_path, name="suite.json"):
    return list((tmp_path / "cache").rglob(name))


def mirror_of(site, folder, edition):
    for name, body in site.files.items():
        if name.startswith(edition):
            write(folder / name, body.decode())
    return str(folder)


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "broke off"), ("corrupt", "checksum is not the pinned"), (503, "answered 503")]
)
def test_a_bad_download_is_refused_by_name_and_fetched_again(site, caplog, fault, cause):
    publish_bpo(site)
    site.faults[SUITE] = [fault]
    assert len(site.load("bpo").tasks[0].decisions.decisions) == 12
    assert site.requests.count(SUITE) == 2
    assert SUITE in caplog.text
    assert cause in caplog.text


def test_a_file_that_never_arrives_whole_is_an_error_and_is_not_kept(site, tmp_path):
    publish_bpo(site)
    site.faults[SUITE] = ["cut", "corrupt", "corrupt"]
    with pytest.raises(TabAgentError, match=rf"{SUITE}: 3 downloads from .* failed: its checksum"):
        site.load("bpo")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_get_verify_and_list_follow_a_file_that_is_damaged_in_the_cache(site, tabagent, tmp_path):
    publish_bpo(site)
    assert "files are missing" in tabagent("data", "verify", "bpo", *site.option, status=2).stderr
    assert json.loads(tabagent("data", "get", "bpo", "--json", *site.option).stdout)["files"] == 2
    assert "2/2" in tabagent("data", "list", "bpo", *site.option).stdout
    (copy,) = cached(tmp_path)
    copy.write_bytes(copy.read_bytes()[::-1])
    assert f"{copy}: its checksum" in tabagent("data", "verify", "bpo", *site.option, status=2).stderr
    assert f"Refused {copy}" in tabagent("data", "get", "bpo", *site.option).stderr
    tabagent("data", "verify", "bpo", *site.option)
    assert site.requests == [SUITE, "compact/bpo/README.md", SUITE]


def test_the_mirror_comes_first_and_is_checked_and_never_written(site, tmp_path, monkeypatch, caplog):
    publish_bpo(site)
    monkeypatch.setenv("TABAGENT_MIRROR", mirror_of(site, tmp_path / "mirror", "compact"))
    site.load("bpo")
    assert site.requests == []
    cut = write(tmp_path / "mirror" / SUITE, "[")
    site.load("bpo")
    assert site.requests == [SUITE]
    assert f"{cut}: it has 1 bytes" in caplog.text
    assert cut.read_text() == "["


def test_the_default_is_the_paper_edition_only_while_it_is_small(site):
    publish_bpo(site, "compact")
    publish_bpo(site, "paper")
    assert site.load("bpo").edition == "paper"
    assert site.load("bpo", "compact").edition == "compact"
    site.publish("paper/bpo/large.bin", "", bytes=100_000_000)
    benchmark = site.load("bpo")
    assert benchmark.edition == "compact"
    assert "downloads 100 MB" in benchmark.notes[0]


def test_offline_the_default_gives_way_but_an_edition_that_was_asked_for_does_not(site, tabagent, tmp_path):
    publish_bpo(site, "compact")
    publish_bpo(site, "paper")
    site.go_offline()
    with pytest.raises(TabAgentError, match=r"(?s)cannot be reached.*data get bpo --edition paper.*TABAGENT_MIRROR"):
        site.load("bpo")
    mirror = {"TABAGENT_MIRROR": mirror_of(site, tmp_path / "mirror", "compact")}
    command = "reproduce", "bpo", "-m", "chance", *site.option
    assert "The compact edition ran (as the paper edition could not" in tabagent(*command, env=mirror).stdout
    assert "use `--edition compact`" in tabagent(*command, "--edition", "paper", env=mirror, status=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sha256": "abc"}, "line 2: sha256"),
        ({"url": "somewhere"}, "line 2: url"),
        ({"edition": "large"}, "line 2: edition"),
        ({"archive": "all.tar"}, "the archive that holds a/b/c.json has no pin"),
    ],
)
def test_a_bad_pin_is_named(site, change, message):
    site.publish("a/b/c.json", "[]", **change)
    with pytest.raises(TabAgentError, match=message):
        site.load("bpo")


def test_the_shipped_pins_give_each_data_set_its_default(tabagent):
    listed = json.loads(tabagent("data", "list", "--json").stdout)["data_sets"]
    assert {each["name"]: each["edition"] for each in listed if each["default"]} == {
        **dict.fromkeys(["bpo", "llmrouterbench", "mind2web", "oak", "tau2"], "compact"),
        "appworld": "official",
        "skillsbench": "paper",
    }
    assert not any(each["complete"] for each in listed)
