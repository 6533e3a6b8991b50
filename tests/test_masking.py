import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask, mask_start, mask_value

RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6"

MASKED = [
    ("write to o'neil+x@mail.example.co.uk.", "write to [EMAIL]."),
    ("/users?mail=jo%40example.com&page=2", "/users?mail=[EMAIL]&page=2"),
    ("call +44 20 7946 0958, 12 times", "call [PHONE], 12 times"),
    ("+1 (415) 555-2671 2024", "[PHONE] 2024"),
    ("(415) 555-2671 or 415.555.2671 or 1-415-555-2671", "[PHONE] or [PHONE] or [PHONE]"),
    ("020 7946 0958 or 06 12 34 56 78", "[PHONE] or [PHONE]"),
    ("my phone number is 4155552671", "my phone number is [PHONE]"),
    ("pay with 4111 1111 1111 1111 or 378282246310005.", "pay with [CARD] or [CARD]."),
    ("my card 1234-5678-9012-3456", "my card [CARD]"),
    ("use sk-proj-" + RANDOM[:20], "use [SECRET]"),
    ("ghp_" + RANDOM + " and AKIA" + "ABCDEFGH12345678", "[SECRET] and [SECRET]"),
    ("it is " + RANDOM, "it is [SECRET]"),
    ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln done", "[SECRET] done"),
    ("Authorization: Basic dXNlcjpwYXNz", "Authorization: [SECRET]"),
    ("send Bearer abc123def", "send Bearer [SECRET]"),
    ("Cookie: sid=abc; theme=dark", "Cookie: [SECRET]"),
    ("postgres://app:s3cr@t@db/main", "postgres://app:[SECRET]@db/main"),
    ("DB_PASSWORD=hunter2 make", "DB_PASSWORD=[SECRET] make"),
    ("?api_key=abc&page=2", "?api_key=[SECRET]&page=2"),
    ('{"accessToken": "two \\" words", "id": 7}', '{"accessToken": "[SECRET]", "id": 7}'),
    ('"{\\"password\\": \\"two words\\", \\"id\\": 7}"', '"{\\"password\\": \\"[SECRET]\\", \\"id\\": 7}"'),
    ("{'client_secret': 'cut sho", "{'client_secret': '[SECRET]"),
    ('{"api_keys": ["one", "two"]}', '{"api_keys": [SECRET]}'),
    ("<password>hunter</password>", "<password>[SECRET]</password>"),
    ("My password is swordfish.", "My password is [SECRET]."),
    ("log in with password Tr0ub4dor&3 now", "log in with password [SECRET] now"),
    ("a -----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY----- b", "a [SECRET] b"),
    ("**Password:** hunter and **API key**: abc", "**Password:** [SECRET] and **API key**: [SECRET]"),
    ("**Phone:** 4155552671", "**Phone:** [PHONE]"),
    ("text me at 4155552671, my pwd is Tr0ub4dor", "text me at [PHONE], my pwd is [SECRET]"),
    ('{"name": "DB_PASSWORD", "value": "hunter"}', '{"name": "DB_PASSWORD", "value": "[SECRET]"}'),
    ("curl -u admin:hunter localhost", "curl -u admin:[SECRET] localhost"),
    ("MAPS_KEY=0123456789abcdef make", "MAPS_KEY=[SECRET] make"),
    ("/blob?sv=1&sig=abcDEF123%2Bxyz&se=2", "/blob?sv=1&sig=[SECRET]&se=2"),
    ("/maps?key=ab12cd34ef56", "/maps?key=[SECRET]"),
    ("hooks.slack.com/services/T00/B00/" + RANDOM[:24], "hooks.slack.com/services/[SECRET]"),
]
ORDINARY = [
    "order #W2378156, item 8926329222, reservation ZFA04Y, user mia_li_3668, paid by credit_card_3261838",
    "order 112-1234567-1234567 of 2024-05-15 14:30:00+02:00 at 1715783400000 for 1,234,567.89",
    "550e8400-e29b-41d4-a716-446655440000 and commit 4df5527c67c90f6d0afc05b89cc7415952c2c11d",
    "my password is not working, reset my password please",
    '{"max_tokens": 100, "password": "", "token": null, "passengers": 2, "author": "Ann"}',
    "hf_hub_download_file from 192.168.100.200, version 10.20.30, up by +1500000, see @channel",
    "Args: access_token: The token of the user. SORT_KEY=created_at_desc, /items?key=color, logo@2x.png",
]


@pytest.mark.parametrize(("text", "expected"), MASKED)
def test_a_secret_becomes_its_placeholder(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(("text", "expected"), [pair for pair in MASKED if not set(pair[0]) & set('"{\n')])
def test_a_secret_on_its_own_line_of_a_json_text(text, expected):
    assert mask(json.dumps(f"see\n{text}")) == json.dumps(f"see\n{expected}")


@pytest.mark.parametrize("secret", ["4111111111111111", "415-555-2671", "jo@example.com", "sk-" + RANDOM[:20]])
def test_a_secret_right_after_an_escape(secret):
    assert mask(f"see\\t{secret}") == f"see\\t{mask(secret)}" != f"see\\t{secret}"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_ids_and_words_stay(text):
    assert mask(text) == text


def test_values_keep_their_shape():
    given = {
        "request": "mail jo@example.com",
        "Password": 1234,
        "credentials": {"user": "jo", "keys": ["a", ""], "valid": True},
        "contact": {"phone": 4155552671, "mobile": "yes"},
        "paid": [4111111111111111, 8926329222, None],
        "jo@example.com": 1.5,
    }
    assert mask_value(given) == {
        "request": "mail [EMAIL]",
        "Password": "[SECRET]",
        "credentials": {"user": "[SECRET]", "keys": ["[SECRET]", ""], "valid": True},
        "contact": {"phone": "[PHONE]", "mobile": "yes"},
        "paid": ["[CARD]", 8926329222, None],
        "[EMAIL]": 1.5,
    }
    assert given["Password"] == 1234


def test_deep_nesting_is_refused():
    with pytest.raises(TabAgentError, match="limit of 128 levels"):
        mask_value(json.loads("[" * 200 + "]" * 200))


@pytest.mark.parametrize("secret", ["4111 1111 1111 1111", "jo.smith@example.com", "sk-" + RANDOM])
def test_a_cut_leaves_no_part_of_a_secret(secret):
    text = f"{'sk-' + RANDOM * 2} then {secret} " * 9
    for length in range(1, 200):
        start = mask_start(text, length)
        assert len(start) <= length
        assert mask(text).startswith(start)


PIECES = [part for text, _ in MASKED for part in (text, *text.split())] + list(" \"'\\:=@-.[]1")
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
VALUES = st.recursive(TEXTS | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


@settings(max_examples=300)
@given(TEXTS)
def test_masking_text_twice_changes_nothing(text):
    assert mask(mask(text)) == mask(text)


@given(VALUES)
def test_masking_a_value_twice_changes_nothing(value):
    assert mask_value(mask_value(value)) == mask_value(value)


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "a.",
        "a@",
        "a'",
        "1",
        "1 ",
        "+1",
        "sk-",
        "eyJ",
        "://a:",
        "token=",
        'token="\\',
        "token=[ ",
        "token=}",
        "password is ",
        "password is .",
        "pin>",
        "bearer ",
        "-----BEGIN PRIVATE KEY-----",
        "\\",
        "phone 1",
        "%40",
    ],
)
def test_hostile_text_takes_linear_time(unit):
    text = "@ :// </ token: phone eyJ sk- 0000000000000 " + unit * (100_000 // len(unit))
    started = time.process_time()
    mask(text)
    assert time.process_time() - started < 1
