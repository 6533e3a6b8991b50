from tabagent_cli.base import folders
from tabagent_cli.onboarding.pipeline import OutputFolder
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.discovery import Discovery


def test_a_write_that_was_cut_off_does_not_make_our_card_the_users(tmp_path, monkeypatch):
    def write(name):
        card = Card(features=[Feature(name=name, family="state", type="text", operator="text")])
        OutputFolder(tmp_path / "out").write(tmp_path, Discovery(card=card, proposals=()), "")

    write("first")
    with monkeypatch.context() as patch:
        patch.setattr(folders, "_move_in", lambda folder: None)
        write("second")
    assert OutputFolder(tmp_path / "out").users_card is None
