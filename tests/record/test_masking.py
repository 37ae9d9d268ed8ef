import json
import shlex
from urllib.parse import quote

import pytest

from harness.record.masking import Mask, is_secret


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("https://me:p@ss@example.org/a@b", "https://***@example.org/a@b"),
        (
            "https://example.org/a?private_token=abc&x=1",
            "https://example.org/a?private_token=***&x=1",
        ),
        ("'s3://b/a?v=1&X-Amz-Signature=abc'", "'s3://b/a?v=1&X-Amz-Signature=***'"),
        ("(https://example.org/a?sig=a%2Bb)", "(https://example.org/a?sig=***)"),
        ("https://example.org/t/ab-0123456789abcdef/c", "https://example.org/t/***/c"),
    ],
)
def test_credentials_in_any_url_are_masked(url, masked):
    assert Mask([]).text(f"at {url} then") == f"at {masked} then"
    assert is_secret("MIRROR", url)


@pytest.mark.parametrize(
    "name", ["GH_TOKEN", "api_key", "DB_PASS", "MYSQL_PWD", "GITHUB_PAT", "NPM_AUTH", "CI_JOB_JWT"]
)
def test_these_names_are_secret(name):
    assert Mask([(name, "swordfish\n")]).text("a swordfish") == "a ***"


@pytest.mark.parametrize("name", ["PWD", "OLDPWD", "PATH", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME"])
def test_these_are_not(name):
    text = "/home/me https://example.org/t/a-topic-with-a-long-name/7?page=2"
    assert Mask([(name, "/home/me")]).text(text) == text


@pytest.mark.parametrize("spelt", [str, shlex.quote, json.dumps, lambda text: quote(text, safe="")])
def test_a_secret_is_known_when_it_is_quoted(spelt):
    secret = "sword'fish\"+/\\x"
    assert Mask([("TOKEN", secret)]).text(spelt(secret)).strip("'\"") == "***"


@pytest.mark.parametrize("header", ["Authorization: Basic", "proxy-authorization: Bearer"])
def test_a_logged_request_loses_its_credentials(header):
    assert Mask([]).text(f"> {header} bWU6c3dv+cmQ=\r\nAccept") == f"> {header} ***\r\nAccept"


def test_the_pieces_of_a_variables_url_are_known_alone():
    mask = Mask([("INDEX", "https://gitlab-ci-token:sword%21fish@example.org/?token=hunter22")])
    assert mask.text("gitlab-ci-token sword!fish hunter22") == "gitlab-ci-token *** ***"


# Put together here, so that no scanner takes this file for a leak.
TAIL = "a1B2c3D4" * 5
PEM = "-----{} RSA PRIVATE KEY-----"
KEY = [PEM.format("BEGIN"), TAIL, TAIL[::-1], "b2k=", PEM.format("END")]


@pytest.mark.parametrize(
    "text",
    [
        "Server=db;User Id=me;Password=@;Encrypt=true",
        "Driver={ODBC};Uid=me;Pwd={@};",
        "Uid=me; PWD=@;",
        "AccountName=a;AccountKey=@;EndpointSuffix=core",
        "Endpoint=sb://bus/;SharedAccessKeyName=root;SharedAccessKey=@",
        "host=db password=@ dbname=x",
        "client --password=@ -v",
        "DB_PASSWORD=@\nHOME=/home/me",
        '{"user": "me", "password": "@", "port": 1}',
        '{"SecretAccessKey":"@"}',
        r'"{\"client_secret\": \"@\"}"',
        "{'api_key': '@'}",
        'password = "@"',
        '{"auths": {"registry": {"auth": "@"}}}',
    ],
)
def test_a_setting_loses_its_secret_and_nothing_else(text):
    secret = "bWUsword+fish="
    assert Mask([]).text(text.replace("@", secret)) == text.replace("@", "***")
    assert Mask([("SETTINGS", text.replace("@", secret))]).text(f"a {secret}") == "a ***"


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + TAIL for prefix in ("ghp_", "github_pat_", "glpat-", "xoxb-", "hf_", "sk-")),
        *(prefix + TAIL for prefix in ("npm_", "AIza", "pypi-Ag", "nvapi-", "sk_live_")),
        "AKIA" + TAIL[:16].upper(),
        f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
    ],
)
@pytest.mark.parametrize("text", ["{}", "got '{}'.", "\x1b[31m{}\x1b[0m"])
def test_a_token_is_known_by_its_prefix(token, text):
    assert Mask([]).text(text.format(token)) == text.format("***")


@pytest.mark.parametrize(
    "text", ["token={}", "aws_secret_access_key = {}", "X-Api-Key: {}", "sent Bearer {}"]
)
def test_a_bare_value_is_masked_if_it_looks_made_up(text):
    assert Mask([]).text(text.format(TAIL)) == text.format("***")


@pytest.mark.parametrize("between", ["\n", "\\n", " "])
def test_a_private_key_is_masked(between):
    text = between.join(["before", *KEY, "after"])
    assert Mask([]).text(text) == between.join(["before", f"{KEY[0]}***", KEY[-1], "after"])


def test_a_private_key_is_masked_in_a_log():
    lines = [*map(Mask([]).by_line(), [*KEY, "done"])]
    assert lines == [KEY[0], "***", "***", "***", KEY[-1], "done"]


@pytest.mark.parametrize(
    "text",
    [
        "a.cpp:3:7: error: 'password' was not declared in this scope",
        "  std::string password = read_password(user); this->secret=secret; x.pwd=other;",
        'printf("password: "); puts("password=%s"); f(password=getpass())',
        "if (token == Token::Int32Literal) token = next_token_2;",
        'token=IDENTIFIER {"token": "uint32_t", "auth": "kerberos", "secret": "none"}',
        "password: must have 8 characters",
        "SHELL=/bin/sh PWD=/home/me OLDPWD=/tmp PASSWORD=${PASSWORD} -DEOF_TOKEN=100000",
        "commit 0123456789abcdef0123456789abcdef01234567, uuid GPU-12345678-9abc-def0",
        f"task-{TAIL} _ZN4half_{TAIL} EURASIA{TAIL[:16].upper()}",
        f"{KEY[0]} was expected\nthe last line",
    ],
)
def test_ordinary_output_stays_as_it_is(text):
    assert Mask([]).text(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZER", "wordpiece"),
        ("SORT_KEY", "length"),
        ("MAX_TOKENS", "100000"),
        ("USE_AUTH", "disabled"),
        ("TOKEN_DIR", "/srv/data"),
    ],
)
def test_an_ordinary_value_is_no_secret_whatever_its_name(name, value):
    assert Mask([(name, value)]).text(value) == value
    assert not is_secret(name, value)


def test_one_secret_does_not_hide_the_shape_of_another():
    mask = Mask([("A_PASS", "Password"), ("B_PASS", "sword;fish")])
    assert mask.text("Uid=me;Password=hunter22;Pwd=sword;fish") == "Uid=me;***=***;Pwd=***"


def test_a_mask_learns_further_secrets():
    mask = Mask([("GITHUB_PAT_RO", "swordfish")])
    mask.learn([("DB_PWD:STRING", "hunter22")])
    assert mask.text("swordfish hunter22") == "*** ***"
