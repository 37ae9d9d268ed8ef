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
