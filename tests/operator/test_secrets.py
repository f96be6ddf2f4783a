"""Which names and values count as secrets."""

import pytest

from rtq._calls.calls import COMMAND
from rtq._calls.parameters import Parameters
from rtq._operator.secret_names import is_secret_name
from rtq._operator.secrets import Masker, masked

SECRET = """password PASSWORD new_password password2 password_confirmation dbpassword db_pass passwd
    passphrase secret clientSecret secret_key_base AWS_SECRET_ACCESS_KEY credentials_json token
    api_token GITHUB_TOKEN refresh-token access_tokens token_v2 deploy_key apiKey APIKey apikey
    X-Api-Key api_keys api_key_prod private_key_pem stripe_key Authorization auth cookie jwt"""
HARMLESS = """key keys max_tokens tokens input_tokens token_count page_token sort_key cache_key
    idempotency_key idempotencyKey s3_key public_key api_key_id author authors auth_method monkey
    keyword tokenizer secretary secret_name password_file first_pass passenger session_id 42"""


def test_names_are_judged_by_their_words():
    assert [name for name in SECRET.split() if not is_secret_name(name)] == []
    assert [name for name in HARMLESS.split() if is_secret_name(name)] == []


def test_a_value_is_masked_at_any_depth_and_the_original_is_kept():
    value = [{"db": {"password": {"old": 1}, "url": "postgres://app:hunter2@db/shop"}, "key": 1}]
    assert masked(value) == [
        {"db": {"password": "***", "url": "postgres://app:***@db/shop"}, "key": 1}
    ]
    assert value[0]["db"]["password"] == {"old": 1}


@pytest.mark.parametrize(
    "value", [{"token": None, "is_secret": False}, "https://example.com:8443/@ada", "git@host:a"]
)
def test_what_holds_no_secret_is_shown(value):
    assert masked(value) == value


def test_a_commands_words_are_masked_by_their_names():
    command = "env TOKEN=a run --api-key b== --password=c --depth=1 --auth --sort-key d"
    (shown,), _ = Masker().call(Parameters(COMMAND, []), [command.split()], {})
    assert " ".join(shown) == (
        "env TOKEN=*** run --api-key *** --password=*** --depth=1 --auth --sort-key d"
    )


def test_any_number_of_secrets_is_masked_in_an_error():
    masker, tokens = Masker(), [f"sk-live-{number}" for number in range(5000)]
    masker.value({"api_keys": tokens})
    assert masker.words(",".join(tokens)) == ",".join(["***"] * 5000)


LONG = "".join(map(str, range(100)))


@pytest.mark.parametrize(
    ("secrets", "text", "shown"),
    [
        (["abcdef", "abcdefgh"], "abcdefgh abcdefg abcde", "*** ***g abcde"),
        (["abcdefgh", "bcdefg"], "(abcdefgh)", "(***)"),
        (["abcdef", "efghij"], "abcdefghij", "***"),
        (["abcdef"], "abcdefabcdef", "******"),
        ([b"abcdef", b"\xffuvwxyz"], "abcdef " + repr(b"\xffuvwxyz"), "*** b'***'"),
        (["short"], "short", "short"),
        (['^]\\-\n"é'], '^]\\-\n"é ' + repr('^]\\-\n"é'), "*** '***'"),
        *(([LONG[:size]], f"<{LONG[:size]}>", "<***>") for size in (63, 64, 65, 127, 128, 190)),
    ],
)
def test_a_quoted_secret_is_masked_whole(secrets, text, shown):
    masker = Masker()
    masker.hide(secrets)
    assert masker.words(text) == shown


def test_a_secret_is_masked_though_it_was_found_after_other_text_was():
    masker = Masker()
    masker.hide("abcdef")
    assert masker.words("abcdef uvwxyz") == "*** uvwxyz"
    masker.hide("uvwxyz")
    assert masker.words("abcdef uvwxyz") == "*** ***"
