import json
import shlex
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from harness.export.presets import PresetValueEncoder
from harness.pipeline import secret_sources
from harness.results.redaction.redactor import SecretRedactor, is_secret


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
        ("postgres://me:sword/fish@db/x", "postgres://***@db/x"),
        ("amqp://me:/sword/f@sh@[::1]:5672/x", "amqp://***@[::1]:5672/x"),
        ("https://example.org/t/ab-0123456789abcdef/c", "https://example.org/t/***/c"),
    ],
)
def test_credentials_in_any_url_are_masked(url, masked):
    assert SecretRedactor([]).text(f"at {url} then") == f"at {masked} then"
    assert is_secret("MIRROR", url)


@pytest.mark.parametrize(
    "name", ["GH_TOKEN", "api_key", "DB_PASS", "MYSQL_PWD", "GITHUB_PAT", "NPM_AUTH", "CI_JOB_JWT"]
)
def test_these_names_are_secret(name):
    assert SecretRedactor([(name, "swordfish\n")]).text("a swordfish") == "a ***"


@pytest.mark.parametrize("name", ["PWD", "OLDPWD", "PATH", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME"])
def test_these_are_not(name):
    text = "/home/me https://example.org/t/a-topic-with-a-long-name/7?page=2"
    assert SecretRedactor([(name, "/home/me")]).text(text) == text


@pytest.mark.parametrize("spelt", [str, shlex.quote, json.dumps, lambda text: quote(text, safe="")])
def test_a_secret_is_known_when_it_is_quoted(spelt):
    secret = "sword'fish\"+/\\x"
    assert SecretRedactor([("TOKEN", secret)]).text(spelt(secret)).strip("'\"") == "***"


@pytest.mark.parametrize("header", ["Authorization: Basic", "proxy-authorization: Bearer"])
def test_a_logged_request_loses_its_credentials(header):
    assert (
        SecretRedactor([]).text(f"> {header} bWU6c3dv+cmQ=\r\nAccept")
        == f"> {header} ***\r\nAccept"
    )


def test_the_pieces_of_a_variables_url_are_known_alone():
    redactor = SecretRedactor(
        [("INDEX", "https://gitlab-ci-token:sword%21fish@example.org/?token=hunter22")]
    )
    assert redactor.text("gitlab-ci-token sword!fish hunter22") == "gitlab-ci-token *** ***"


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
        "ODBC=Pwd=@;Uid=me",
        "Password=@; Pooling=no; Data Source=db",
        f"Server={'long.' * 20}example.org;Password=@",
        '{"pwd":"@"}',
        '{"user":"me","pass":"@"}',
        r'"{\"pass\": \"@\", \"login\": \"me\"}"',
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
    assert SecretRedactor([]).text(text.replace("@", secret)) == text.replace("@", "***")
    assert SecretRedactor([("SETTINGS", text.replace("@", secret))]).text(f"a {secret}") == "a ***"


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
    assert SecretRedactor([]).text(text.format(token)) == text.format("***")


@pytest.mark.parametrize(
    "text", ["token={}", "aws_secret_access_key = {}", "X-Api-Key: {}", "sent Bearer {}"]
)
def test_a_bare_value_is_masked_if_it_looks_made_up(text):
    assert SecretRedactor([]).text(text.format(TAIL)) == text.format("***")


@pytest.mark.parametrize("between", ["\n", "\\n", " "])
def test_a_private_key_is_masked(between):
    text = between.join(["before", *KEY, "after"])
    assert SecretRedactor([]).text(text) == between.join(
        ["before", f"{KEY[0]}***", KEY[-1], "after"]
    )


def test_a_private_key_is_masked_in_a_log():
    lines = [*map(SecretRedactor([]).by_line(), [*KEY, "done"])]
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
        "https://example.org:8443/@scope/a file://C:/a@b http://[::1]:80/a@b me@tcp(db)/x",
        '{"pass": "inline", "pwd": "/home/me"} {"pass":"Mem2RegPass"} pass: 12345678',
        '{"user": "me", "pass": 1234, "password": "<your password>", "secret": "[hidden]"}',
        'cout << "password: "<<given<<"!"; jdbc:oracle:thin:@db:1521/x',
        "user = a; password = b + c; port = 1; Server=db",
        "SHELL=/bin/sh PWD=/home/me OLDPWD=/tmp PASSWORD=${PASSWORD} -DEOF_TOKEN=100000",
        "commit 0123456789abcdef0123456789abcdef01234567, uuid GPU-12345678-9abc-def0",
        f"task-{TAIL} _ZN4half_{TAIL} EURASIA{TAIL[:16].upper()}",
        f"{KEY[0]} was expected\nthe last line",
    ],
)
def test_ordinary_output_stays_as_it_is(text):
    assert SecretRedactor([]).text(text) == text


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
    assert SecretRedactor([(name, value)]).text(value) == value
    assert not is_secret(name, value)


def test_one_secret_does_not_hide_the_shape_of_another():
    redactor = SecretRedactor([("A_PASS", "Password"), ("B_PASS", "sword;fish")])
    assert redactor.text("Uid=me;Password=hunter22;Pwd=sword;fish") == "Uid=me;***=***;Pwd=***"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("DSN=me:{}@tcp(db:3306)/x", "sword:f@sh/"),
        ('{{"a":"b:c","dsn":"me:{}@unix(/run/db)/x"}}', "swordfish"),
        ("jdbc:oracle:thin:scott/{}@db:1521/x", "swordfish"),
        ("Server=db;Password={};Database=x", "a sword fish"),
        ("'Data Source=my db;Password={}' failed", "sword fish"),
        ("Server=db;Password={}", "sword(fish)"),
        ("Pwd={};Uid=me", "/sword"),
        ('{{"password":"{}"}}', "<swordfish"),
        ('{{"password": "{}"}}', "[sword]fish"),
        ('{{"pass":"{}"}}', "swordFish9"),
        ("password = '{}'", "[swordFish9]"),
        ('"host=db password={} port=1"', r'sw\xC3\xB6" "dfish'),
    ],
)
def test_a_password_is_masked_whatever_it_is_made_of(text, secret):
    assert SecretRedactor([]).text(text.format(secret)) == text.format("***")
    assert SecretRedactor([("SETTINGS", text.format(secret))]).text(f"a {secret}") == "a ***"


@pytest.mark.parametrize("name", ["SSHPASS", "DBPASS", "DB_PW", "rootpw", "DBPWD", "DB_PASS_2"])
def test_a_short_word_for_a_password_is_a_secrets_name(name):
    assert is_secret(name, "swordfish")


@pytest.mark.parametrize("name", ["GIT_ASKPASS", "CACHE_BYPASS", "RENDERPASS", "PWM", "OLDPWD"])
def test_a_word_that_only_ends_like_one_is_not(name):
    assert not is_secret(name, "ordinary")


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("cmake -E env --unset=A a=1 db_password=swordfish t", True),
        ("/usr/bin/env -u A key=swordfish t", True),
        ("sh -c 'cd a; export gh_token=swordfish; t'", True),
        ("sh -c 'db_pw=swordfish t'", True),
        ("env a=1 t key=swordfish --token=swordfish", False),
    ],
)
def test_a_command_may_set_a_variable_in_lower_case(command, masked):
    test = SimpleNamespace(command=shlex.split(command), properties={})
    assert (
        SecretRedactor(secret_sources.of_tests([test], [])).text("swordfish") == "***"
    ) == masked


@pytest.mark.parametrize(
    "printed", [r'sw\xC3\xB6" "d\"f\xC3\xAFsh', r'sw\xc3\xb6d"f\xc3\xafsh', r"swöd\"fïsh"]
)
def test_a_secret_is_known_with_its_bytes_escaped(printed):
    assert SecretRedactor([("DB_PASSWORD", 'swöd"fïsh')]).text(f'is "{printed}"') == 'is "***"'


def whole_and_by_line(lines):
    return SecretRedactor([]).text("\n".join(lines)), "\n".join(
        map(SecretRedactor([]).by_line(), lines)
    )


@pytest.mark.parametrize("margin", ["-", "+", " ", "E   - ", "12: ", "> "])
def test_a_private_key_is_masked_behind_a_margin(margin):
    for masked in whole_and_by_line([*(margin + line for line in KEY), "-after"]):
        assert not any(line in masked for line in KEY[1:-1])
        assert masked.endswith(f"{KEY[-1]}\n-after")


def test_a_diff_of_two_keys_shows_no_line_of_either():
    ours, theirs = ("\\n".join(KEY).replace(TAIL, line) for line in (TAIL, TAIL.upper()))
    diff = ["@@ -2,2 +2,2 @@", f"-{TAIL}", f"+{TAIL.upper()}", f" {TAIL[::-1]}"]
    for masked in whole_and_by_line([f'Which is: "{ours}"', f'Which is: "{theirs}"', *diff]):
        assert masked.splitlines()[2:] == [diff[0], "-***", "+***", " ***"]


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        ("-Wall -DAPI_TOKEN=swordFish9", "-Wall -DAPI_TOKEN=$penv{API_TOKEN}"),
        (r"-Ddb_password=\"swordfish\"", r"-Ddb_password=\"$penv{db_password}\""),
        ("-Wall --password=swordfish", "$penv{CMAKE_CXX_FLAGS}"),
    ],
)
def test_a_preset_takes_a_flags_secret_from_a_variable_that_has_a_name(flags, written):
    texts = PresetValueEncoder(secret_sources.variables_in_commands([flags, *flags.split()]))
    assert texts.of("CMAKE_CXX_FLAGS", flags) == written
    assert [f"$penv{{{name}}}" in written for name in texts.wanted] == [True]


def test_a_mask_learns_further_secrets():
    redactor = SecretRedactor([("GITHUB_PAT_RO", "swordfish")])
    redactor.learn([("DB_PWD:STRING", "hunter22")])
    assert redactor.text("swordfish hunter22") == "*** ***"
