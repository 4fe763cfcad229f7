"""Makes obstore take the AWS variables and files as Amazon's own tools do."""

import configparser
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from trimtab.workflow.store.backends.backend import StoreError

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
# Given only the first of a pair, obstore would ignore it and use the machine's own role.
_PAIRS = {
    "AWS_ACCESS_KEY_ID": "AWS_SECRET_ACCESS_KEY",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "AWS_ROLE_ARN",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
}
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AWS_ENDPOINT_URL_STS")
_ENDPOINT = re.compile(
    r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w./~%-]*)?", re.ASCII | re.IGNORECASE
)


class AwsSettings(NamedTuple):
    """The settings that obstore does not find by itself."""

    config: dict[str, str]
    certificates: bytes | None


_frozen: AwsSettings | StoreError | None = None


def freeze() -> None:
    """Reads the files now and never again, for a process whose task could rewrite them."""
    global _frozen
    try:
        _frozen = _read()
    except StoreError as error:  # It matters only if a bucket of this kind is opened.
        _frozen = error


def settings() -> AwsSettings:
    if isinstance(_frozen, StoreError):
        raise StoreError(*_frozen.args)
    return _frozen or _read()


def _read() -> AwsSettings:
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    for name in [name for name, value in variables.items() if not value]:
        # obstore would use the empty value. Tasks still get the variable, since os.environ is unchanged.
        os.unsetenv(name)
        del variables[name]
    profile = _profile(variables)
    # We delete one object at a time, and not every server has the request for many.
    config = {"disable_bulk_delete": "true"} | _endpoints(variables, profile) | _keys(variables, profile)
    if "region" in profile and variables.keys().isdisjoint(("AWS_REGION", "AWS_DEFAULT_REGION")):
        config["region"] = profile["region"]
    for name, value in (variables | config).items():
        # These values go into an HTTP header, and obstore panics if one is not valid there.
        if name.lower().endswith((*_KEYS, "region")) and not (value.isascii() and value.isprintable()):
            raise StoreError(f"{name} holds a line break or another odd character. Set it again.")
    return AwsSettings(config, _certificates(variables.get("AWS_CA_BUNDLE") or profile.get("ca_bundle")))


def _endpoints(variables: Mapping[str, str], profile: Mapping[str, str]) -> dict[str, str]:
    given = {name: variables[name] for name in _ENDPOINTS if name in variables}
    config = {}
    if "endpoint_url" in profile and given.keys().isdisjoint(("AWS_ENDPOINT_URL", "AWS_ENDPOINT")):
        config["endpoint"] = given["the AWS profile's endpoint_url"] = profile["endpoint_url"]
    for name, value in given.items():
        if not _ENDPOINT.fullmatch(value):
            raise StoreError(f"{name} must be a URL such as https://s3.example.com.")
    # Otherwise a token that is meant for another server would go to Amazon.
    if "AWS_ENDPOINT_URL_STS" not in given and (
        shared := given.get("AWS_ENDPOINT_URL") or config.get("endpoint")
    ):
        config["aws_endpoint_url_sts"] = shared
    return config


def _keys(variables: Mapping[str, str], profile: Mapping[str, str]) -> dict[str, str]:
    if variables.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y"):
        return {}
    if first := next((name for name in _PAIRS if name in variables), None):
        if _PAIRS[first] not in variables:
            raise StoreError(f"{first} is set, and {_PAIRS[first]} is not. Set both.")
        return {}
    if "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI" in variables:
        return {}
    # If the profile has a role, its keys are only for assuming that role.
    if _KEYS[0] in profile and "role_arn" not in profile:
        return {key: profile[key] for key in _KEYS if key in profile}
    indirect = ("role_arn", "sso_session", "sso_start_url", "credential_process", "login_session")
    if "AWS_PROFILE" in variables or not profile.keys().isdisjoint(indirect):
        name = variables.get("AWS_PROFILE", "default")
        raise StoreError(
            f'the AWS profile "{name}" has no keys of its own. '
            'Run: eval "$(aws configure export-credentials --format env)"'
        )
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise StoreError("there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    return {}


def _profile(variables: Mapping[str, str]) -> dict[str, str]:
    name = variables.get("AWS_PROFILE", "default")
    config = _sections(variables.get("AWS_CONFIG_FILE", "~/.aws/config"))
    credentials = _sections(variables.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    plain = config.get(name, {}) if name == "default" else {}
    found = plain | config.get(f"profile {name}", {}) | credentials.get(name, {})
    return {key: value for key, value in found.items() if value}


def _sections(path: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own message would quote the line, which may hold a key.
        raise StoreError(f"cannot read {path} as an AWS settings file.") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _certificates(path: str | None) -> bytes | None:
    if path is None:
        return None
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read()
    except (OSError, ValueError):
        raise StoreError(f"cannot read the certificates in {path}. Check AWS_CA_BUNDLE.") from None
