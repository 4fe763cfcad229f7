"""`trimtab version` and `completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
def version() -> None:
    """Print trimtab's version."""
    from importlib import metadata

    click.echo(f"trimtab {metadata.version('trimtab')}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    For bash, put this in ~/.bashrc: eval "$(trimtab completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "trimtab", "_TRIMTAB_COMPLETE").source())
