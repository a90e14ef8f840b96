"""The flags that open the lab (alone, as a demo, or behind a proxy that signs users in), and `cutaway serve`."""

import argparse
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Limits


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: this machine only.")
    parser.add_argument("--port", type=int, help="Default: the first free one from 8501.")
    parser.add_argument("--no-browser", action="store_true", help="Print the address without opening it.")
    sharing = parser.add_argument_group("sharing")
    sharing.add_argument("--demo", action="store_true", help="For visitors whom you do not trust; see the limits.")
    sharing.add_argument("--user-header", metavar="NAME", help="Take the user from this header, set by a proxy.")
    sharing.add_argument("--proxy", nargs="+", metavar="NETWORK", help="Where that proxy is. Default: this machine.")
    sharing.add_argument("--public-url", metavar="URL", help="The lab's address as a proxy publishes it.")
    sharing.add_argument(
        "--open-to-anyone", action="store_true", help="Let whoever can connect run jobs and read files as you."
    )
    limits = parser.add_argument_group("limits of --demo")
    for name, info in Limits.model_fields.items():
        flag = "--" + name.replace("_", "-")
        if name == "models":
            limits.add_argument(flag, nargs="*", metavar="MODEL", help=f"{info.description} Default: the examples'.")
        else:
            limits.add_argument(
                flag, dest=f"limit_{name}", metavar="N", help=f"{info.description} Default: {info.default}."
            )
    parser.set_defaults(command=_serve)


def _serve(options: argparse.Namespace) -> None:
    values = {name: getattr(options, name if name == "models" else f"limit_{name}") for name in Limits.model_fields}
    given = {name: value for name, value in values.items() if value is not None}
    if given and not options.demo:
        raise CutawayError(f"--{next(iter(given)).replace('_', '-')} is a limit of a demo. Add --demo.")
    try:
        limits = Limits(**given) if options.demo else None
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise CutawayError(f"--{flag} cannot be {problem['input']}: {problem['msg'].lower()}.") from None
    access = resolve_name("cutaway.app.access:Access").from_flags(
        options.host, limits, options.user_header, options.proxy, options.public_url, options.open_to_anyone
    )
    resolve_name("cutaway.app.server:serve")(access, options.port, open_browser=not options.no_browser)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("serve", help="Serve guards as OpenAI's moderation API, and before a chat server.")
    add = parser.add_argument
    add("--detector", action="append", default=[], metavar="GUARD", help="A file or run:ID of either guard. Repeat it.")
    add("--upstream", metavar="URL", help="An OpenAI-compatible API to guard, as http://HOST:PORT/v1.")
    add("--host", default="127.0.0.1", help="Any other than this machine's own needs CUTAWAY_API_KEY.")
    add("--port", type=int, default=8600, help="Default: 8600. 0 takes a free one.")
    add("--max-bytes", type=int, default=262_144, metavar="N", help="Of one request. Default: 262144.")
    add("--max-requests", type=int, default=64, metavar="N", help="In progress at once. Default: 64.")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="For a verdict, or the upstream. Default: 120.")
    add("--device", default="auto")
    parser.set_defaults(command=_serve_guards)


def _serve_guards(options: argparse.Namespace) -> None:
    from cutaway.engine.serve.server import Options, serve

    limits = Options(options.upstream, options.max_bytes, options.max_requests, options.timeout)
    serve(options.detector, options.host, options.port, options.device, limits)
