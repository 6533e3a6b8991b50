# ruff: noqa: RUF001 (texts in other scripts)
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
    ("password: purple monkey dish washer", "password: [SECRET]"),
    ("Password: Blue Sky 42, and cancel my order", "Password: [SECRET], and cancel my order"),
    ("password: hunter2 cancel my order", "password: [SECRET] cancel my order"),
    ("my password is purple monkey please help", "my password is [SECRET] please help"),
    ("password=x;y&z,9Q then log in", "password=[SECRET] then log in"),
    ("Server=db;Password=a&b;User Id=sa", "Server=db;Password=[SECRET];User Id=sa"),
    ("password:\n  Hunter\nhost: db", "password:\n  [SECRET]\nhost: db"),
    ("the password of the old wifi is Tr0ub4dor, I think", "the password of the old wifi is [SECRET], I think"),
    ("Password for admin: hunter", "Password for admin: [SECRET]"),
    ("set aws_secret_access_key abcDEF/K7GH+ijk now", "set aws_secret_access_key [SECRET] now"),
    ("mysqldump -u root -pHunter shop", "mysqldump -u root -p[SECRET] shop"),
    ("sshpass -p 'two words' ssh db", "sshpass -p '[SECRET]' ssh db"),
    ("user: jo pass: hunter2 thanks", "user: jo pass: [SECRET] thanks"),
    ("join with the password 'sunshine' now", "join with the password '[SECRET]' now"),
    ("Passwort: grüner Elefant tanzt", "Passwort: [SECRET]"),
    ("my password is strong blue garden chair", "my password is [SECRET]"),
    ("pw: P@ss w0rd! order A12", "pw: [SECRET] order A12"),
    ("Password (new): Hunter2x, password - Hunter3x", "Password (new): [SECRET], password - [SECRET]"),
    ("token: abcdef", "token: [SECRET]"),
    ("client_secret: abcdef and more", "client_secret: [SECRET] and more"),
    ("Mein Kennwort lautet Winter24 und geht nicht", "Mein Kennwort lautet [SECRET] und geht nicht"),
    ("mon mot de passe pour le site est Hiver24.", "mon mot de passe pour le site est [SECRET]."),
    ("senha: segredo", "senha: [SECRET]"),
    ("Mein Passwort lautet Sommerregen, bitte hilf", "Mein Passwort lautet [SECRET], bitte hilf"),
    ("Mi contraseña es perroverde y no entra", "Mi contraseña es [SECRET] y no entra"),
    ("mon mot de passe est soleil levant", "mon mot de passe est [SECRET]"),
    ("change my password to bluemoon", "change my password to [SECRET]"),
    ("password -> hunter2", "password -> [SECRET]"),
]
OTHER_SCRIPTS = [
    ("用5555555555554444付款", "用[CARD]付款"),
    ("カードは５５５５ ５５５５ ５５５５ ４４４４です", "カードは[CARD]です"),
    ("请拨+442079460958或415-555-2671找我", "请拨[PHONE]或[PHONE]找我"),
    ("我的手机号是13812345678，谢谢", "我的手机号是[PHONE]，谢谢"),
    ("090-1234-5678に電話して", "[PHONE]に電話して"),
    ("发给jo@example.com再退款", "发给[EMAIL]再退款"),
    ("jo@example.com으로 보내줘", "[EMAIL]으로 보내줘"),
    ("an jürgen@müller.de schicken", "an [EMAIL] schicken"),
    ("密钥sk-" + RANDOM[:20] + "失效了", "密钥[SECRET]失效了"),
    ("密码：sunshine，请帮我登录", "密码：[SECRET]，请帮我登录"),
    ("把密码改成Abc!2345吧", "把密码改成[SECRET]吧"),
    ("パスワードは「Abc12345」です", "パスワードは「[SECRET]」です"),
    ("비밀번호는 Abc12345입니다", "비밀번호는 [SECRET]입니다"),
    ("Мой ПАРОЛЬ Лето2024, помогите", "Мой ПАРОЛЬ [SECRET], помогите"),
    ("Mi contraseña es Verano24 y no entra", "Mi contraseña es [SECRET] y no entra"),
    ("şifrem Yaz2024 çalışmıyor", "şifrem [SECRET] çalışmıyor"),
    ("كلمة المرور هي Abc12345 شكرا", "كلمة المرور هي [SECRET] شكرا"),
    ("मेरा पासवर्ड Abc12345 है", "मेरा पासवर्ड [SECRET] है"),
    ("รหัสผ่านคือAbc12345ครับ", "รหัสผ่านคือ[SECRET]ครับ"),
]
ORDINARY = [
    "order #W2378156, item 8926329222, reservation ZFA04Y, user mia_li_3668, paid by credit_card_3261838",
    "order 112-1234567-1234567 of 2024-05-15 14:30:00+02:00 at 1715783400000 for 1,234,567.89",
    "550e8400-e29b-41d4-a716-446655440000 and commit 4df5527c67c90f6d0afc05b89cc7415952c2c11d",
    "the password is wrong every single time, my password is not working, reset my password please",
    '{"max_tokens": 100, "password": "", "token": null, "passengers": 2, "author": "Ann"}',
    "hf_hub_download_file from 192.168.100.200, version 10.20.30, up by +1500000, see @channel",
    "Args: access_token: The token of the user. SORT_KEY=created_at_desc, /items?key=color, logo@2x.png",
    "boarding pass: LH1234 to Rome. The secret: arrive early. Cookies: chocolate chip. Drop a pin: main station",
    "Forgot password: how do I reset it for user jo_3668? mysql -P 3306 -p shop, mkdir -p logs",
    "password:\nusername: jo",
    "My passcode is blocked. My password was stolen. Can I change my password to log in again?",
    "Mein Passwort ist abgelaufen. Mi contraseña es incorrecta. Mon mot de passe est trop court.",
    "Ich habe mein Passwort vergessen, Bestellung A12345. 我忘记密码了，订单号是A12345。密码是什么",
]


@pytest.mark.parametrize(("text", "expected"), MASKED + OTHER_SCRIPTS)
def test_a_secret_becomes_its_placeholder(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(("text", "expected"), [pair for pair in MASKED if not set(pair[0]) & set('"{\n')])
def test_a_secret_on_its_own_line_of_a_json_text(text, expected):
    assert mask(json.dumps(f"see\n{text}", ensure_ascii=False)) == json.dumps(f"see\n{expected}", ensure_ascii=False)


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


PIECES = [part for text, _ in MASKED + OTHER_SCRIPTS for part in (text, *text.split())] + list(" \"'\\:=@-.[]1")
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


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
        "password: a ",
        "password for ",
        "secret: a b ",
        "密码",
        "密码是,",
        "mysql -",
        "password=,",
        "password=.",
        "token:\n",
    ],
)
def test_hostile_text_takes_linear_time(unit):
    text = "@ :// </ token: phone eyJ sk- 0000000000000 " + unit * (100_000 // len(unit))
    started = time.process_time()
    mask(text)
    assert time.process_time() - started < 1


@pytest.mark.parametrize("name", ["PASSWORD_PROD", "password_confirmation", "new_password1", "apiKey2", "API_KEY_2"])
def test_a_secrets_name_may_say_which_one_it_is(name):
    assert mask(f"{name}=hunter") == f"{name}=[SECRET]"
    assert mask_value({name: "hunter"}) == {name: "[SECRET]"}


@pytest.mark.parametrize("text", ["token_count=15", "pass_1: 0.5", "password_reset=done", "token1=USDC"])
def test_other_endings_name_no_secret(text):
    assert mask(text) == text
