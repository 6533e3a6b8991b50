"""Steps are told apart by their whole system prompts. The prompts and their users are made up."""

import random

import pytest

from tabagent_cli.extraction import Options, extract_set
from tabagent_cli.extraction.choices import step_decision
from tabagent_cli.extraction.survey import survey
from tabagent_cli.traces.messages import Transcript
from tests.set_files import write_lines

PREAMBLE = "You are one part of the support pipeline of a large shop. Be exact, be brief, and never make things up. "
NAMES = "Ann", "Dr. Bo K. Li", "Jean-Luc O'Hara", "Émile van der Zola"
DATES = "2027-01-04", "Monday, March 8, 2027 at 9:15 AM", "3 May 2027", "2027-01-04T16:50:10Z", "04/01/2027"
DATES += "Mon Jan  4 16:50:10 UTC 2027", "4. März 2027", "20270104", "4th of June", "3 PM"


def write_log(path, prompts_and_labels, count=40):
    """Write `count` calls of each step. A prompt is a function of the call's number."""
    runs = [
        {
            "messages": [
                {"role": "system", "content": prompt(number)},
                {"role": "user", "content": f"request {number} of {labels[0]}"},
                {"role": "assistant", "content": labels[number % 2]},
            ]
        }
        for prompt, labels in prompts_and_labels
        for number in range(count)
    ]
    write_lines(path, runs)
    return path


def steps_in(log):
    """Give by its name the labels that `extract` finds for each step that `scan` lists."""
    names = [name for name in survey([log], Options())[1] if name.startswith("step:")]
    return {name: sorted(each.chosen[0] for each in extract_set(log, name)[0].decisions) for name in names}


@pytest.mark.parametrize(
    "template",
    [
        PREAMBLE + "Name the {job}.",
        PREAMBLE + "Task: {Job}",
        PREAMBLE + "Say whether the user is {job}.",
        PREAMBLE + "Today is {date}. Name the {job}.",
        PREAMBLE + "The user's name is {name}. Name the {job} of the message from {name}.",
        "You are helping {name}. It is now {date}\n" + PREAMBLE + "Name the {job}.",
        "You are the assistant of {name}. " + PREAMBLE + "Name the {job}.",
        PREAMBLE + "Name the {job}.\n- Name: {name}\n- Date: {date}",
        PREAMBLE + 'Name the {job}. {{"user_name": "{name}"}}',
        PREAMBLE + "Name the {job}. <user>{name}</user>",
        "Hello {name}! " + PREAMBLE + "Name the {job}.",
        PREAMBLE + "\nUser: {login} ({login}@example.com)\nName the {job}.",
        PREAMBLE + "Name the {job} of ticket {ticket}.",
    ],
)
def test_a_long_preamble_joins_no_steps_and_a_date_or_a_name_splits_none(tmp_path, template):
    def prompt(job):
        return lambda number: template.format(
            job=job,
            Job=job.title(),
            name=NAMES[number % 4],
            login=("ann", "bo")[number % 2],
            date=DATES[number % len(DATES)],
            ticket=f"t{number}",
        )

    log = write_log(tmp_path / "log", [(prompt("mood"), ["glad", "sad"]), (prompt("urgency"), ["high", "low"])])
    assert sorted(steps_in(log).values()) == [["glad"] * 20 + ["sad"] * 20, ["high"] * 20 + ["low"] * 20]


def test_a_few_values_in_one_place_are_steps_of_their_own(tmp_path):
    languages = "French", "German", "Polish", "Greek"
    steps = [(lambda _, it=it: f"{PREAMBLE}Is the message in {it}?", ["yes", "no"]) for it in languages]
    assert list(map(len, steps_in(write_log(tmp_path / "log", steps)).values())) == [40] * 4


def test_a_steps_name_finds_it_in_other_logs_with_other_users(tmp_path):
    old = write_log(tmp_path / "old", [(lambda at: f"You are helping {NAMES[at % 4]}. Name the mood.", ["a", "b"])])
    steps = [(lambda _, job=job: f"You are helping Zoe. Name the {job}.", [job] * 2) for job in ("mood", "aim")]
    (name,) = steps_in(old)
    found = extract_set(write_log(tmp_path / "new", steps, 3), name)[0]
    assert [each.chosen for each in found.decisions] == [("mood",)] * 3


def test_a_prompt_that_never_recurs_is_named_by_its_start_as_stored_heads_are(tmp_path):
    words = random.Random(0).choices(PREAMBLE.lower().split(), k=400)
    log = write_log(tmp_path / "log", [(lambda at: PREAMBLE + " ".join(words[at : 2 * at + 5]), ["a", "b"])])
    start = Transcript([{"role": "system", "content": PREAMBLE}]).step
    assert steps_in(log) == {step_decision(start): ["a"] * 20 + ["b"] * 20}


def test_a_prompt_keeps_the_name_that_stored_heads_have_for_it(tmp_path):
    def prompt(at):
        return f"It is {DATES[at % len(DATES)]}. You are helping {NAMES[at % 4]} (a@example.com).\nSay: A-1, or b_2!"

    assert list(steps_in(write_log(tmp_path / "log", [(prompt, ["a", "b"])]))) == ["step:p737f4579_6"]
