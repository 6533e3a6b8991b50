"""A made-up shop in which each request needs one tool, and one of its words says which."""

from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head

TOPICS = {
    "send_invoice": "invoice",
    "reset_password": "password",
    "track_parcel": "parcel",
    "cancel_plan": "subscription",
    "book_repair": "dishwasher",
    "change_address": "address",
    "redeem_voucher": "voucher",
    "check_warranty": "warranty",
}
NAMES = list(TOPICS)
FRAMES = [
    "help me with my {}",
    "my {} is a problem",
    "a question about the {}",
    "please look at my {}",
    "what about my {}",
]
PARCEL, INVOICE = "please help me with my parcel", "please help me with my invoice"
FOREIGN = "Привет, как дела?"
STRANGERS = [f"stranger_{number}" for number in range(140)]
MANY = [*NAMES, *STRANGERS]
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


def described(name):
    """Long enough for hiding it to lower the bill."""
    return f"Deals with the {TOPICS.get(name, name)}." + " Follow the rules of the shop." * 100


def trained_head(history=()):
    rows = [(name, frame.format(word)) for name, word in TOPICS.items() for frame in FRAMES]
    decisions = [
        Decision(id=f"d{number:03}", group=f"g{number}", context={"request": text}, history=history, chosen=[name])
        for number, (name, text) in enumerate(rows)
    ]
    candidates = [Candidate(id=name, description=f"Deals with the {word}.") for name, word in TOPICS.items()]
    return train_head(DecisionSet.build(candidates, decisions), HeadSettings())
