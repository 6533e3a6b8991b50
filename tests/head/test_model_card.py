from dataclasses import replace

from markdown_it import MarkdownIt

from tabagent_cli.head.storage import model_card


def test_it_states_the_measured_quality_and_no_request(head):
    card, quality = model_card(head.parts), head.parts.quality
    assert "120 decisions in 60 groups" in card
    assert f"| First choice right | {quality['first_choice_right']:.1%} |" in card
    assert f"| Deferred | {quality['deferred']:.1%} |" in card
    assert "Oslo" not in card


def test_a_candidates_id_stays_text(head):
    hostile = ["`<img src=x>", "``[a](http://x.example)`", "\n\n# Title", "a\r\r<b>", "", "\x1b[2J"]
    card = model_card(replace(head.parts, candidates=hostile))
    page = MarkdownIt().render(card)
    assert not any(markup in page for markup in ("<img", "<a ", "<b>", "<h1>Title", "\x1b"))
    assert "<code>`&lt;img src=x&gt;</code>" in page
